//! Finds the definition of each name that a library imports.
//!
//! A library's own definition comes first. Then come those of the libraries that are not Python
//! extension modules, in the order given. As with `ld --wrap`, a function `__wrap_NAME` takes the
//! place of `NAME`, and reaches the original as `__real_NAME`. Unlike `ld`, this also redirects the
//! calls within the original's library, and finds functions that it does not export. That is how
//! the guest changes CPython, which it has only as a binary.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::library::Library;

/// A function of the linked program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Function {
    /// A function of the host, given by the library and the index of its first import.
    Host(usize, u32),
    /// A function of the given library, by its index there.
    Defined(usize, u32),
    /// An import that nothing defines. It must be weak or unreachable, and calling it traps.
    Missing(usize, u32),
    /// The generated function that sets up the given library.
    Opener(usize),
}

impl Function {
    pub fn library(self) -> usize {
        match self {
            Self::Host(library, _)
            | Self::Defined(library, _)
            | Self::Missing(library, _)
            | Self::Opener(library) => library,
        }
    }
}

pub struct Symbols<'l, 'a> {
    libraries: &'l [Library<'a>],
    functions: HashMap<&'a str, Function>,
    /// The library that defines each variable, with the index of the global that has its address.
    variables: HashMap<&'a str, (usize, u32)>,
    host_functions: HashMap<(&'a str, &'a str), Function>,
    wrappers: HashMap<Function, Function>,
}

impl<'l, 'a> Symbols<'l, 'a> {
    pub fn new(libraries: &'l [Library<'a>]) -> Result<Self> {
        let mut symbols = Self {
            libraries,
            functions: HashMap::new(),
            variables: HashMap::new(),
            host_functions: HashMap::new(),
            wrappers: HashMap::new(),
        };
        let shared =
            libraries.iter().enumerate().filter(|(_, it)| it.python_initializer().is_none());
        for (number, library) in shared.clone() {
            for (name, &index) in &library.exported_functions {
                if library.body(index).is_some() {
                    symbols.functions.entry(name).or_insert(Function::Defined(number, index));
                }
            }
            for (name, &index) in &library.exported_globals {
                symbols.variables.entry(name).or_insert((number, index));
            }
            for (import, index) in library.imported_functions.iter().zip(0..) {
                let host = symbols.host_functions.entry((import.module, import.name));
                host.or_insert(Function::Host(number, index));
            }
        }
        for (number, library) in shared.filter(|(_, library)| library.bundle == 0) {
            for (&index, name) in &library.function_names {
                if library.body(index).is_some() {
                    symbols.functions.entry(name).or_insert(Function::Defined(number, index));
                }
            }
        }
        for (name, wrapper) in &symbols.functions {
            let Some(name) = name.strip_prefix("__wrap_") else { continue };
            let original =
                symbols.functions.get(name).with_context(|| format!("{name} is gone"))?;
            symbols.check_types(name, *original, *wrapper)?;
            symbols.wrappers.insert(*original, *wrapper);
        }
        Ok(symbols)
    }

    /// Returns the function that `name` means to the library `user`.
    pub fn function(&self, user: usize, name: &str) -> Option<Function> {
        if let Some(original) = name.strip_prefix("__real_") {
            return self.functions.get(original).copied();
        }
        let library = &self.libraries[user];
        let own = library.exported_functions.get(name).filter(|it| library.body(**it).is_some());
        let found = own.map(|index| Function::Defined(user, *index));
        found.or_else(|| self.functions.get(name).copied()).map(|found| self.wrapped(found))
    }

    /// Returns the library that defines the variable `name` for `user`, and its global there.
    pub fn variable(&self, user: usize, name: &str) -> Option<(usize, u32)> {
        let own = self.libraries[user].exported_globals.get(name).map(|index| (user, *index));
        own.or_else(|| self.variables.get(name).copied())
    }

    /// Returns what the function with the given index means in the library `user`.
    pub fn resolve(&self, user: usize, index: u32) -> Result<Function> {
        let library = &self.libraries[user];
        let Some(import) = library.imported_functions.get(index as usize) else {
            return Ok(self.wrapped(Function::Defined(user, index)));
        };
        let found = match import.module {
            "env" => self.function(user, import.name),
            module => self.host_functions.get(&(module, import.name)).copied(),
        };
        let unresolved = Function::Missing(user, index);
        let found = found.unwrap_or(unresolved);
        self.check_types(import.name, unresolved, found)?;
        Ok(found)
    }

    fn wrapped(&self, function: Function) -> Function {
        self.wrappers.get(&function).copied().unwrap_or(function)
    }

    fn check_types(&self, name: &str, one: Function, other: Function) -> Result<()> {
        let [one, other] = [one, other].map(|function| match function {
            Function::Host(library, index)
            | Function::Defined(library, index)
            | Function::Missing(library, index) => self.libraries[library].type_of(index),
            Function::Opener(_) => unreachable!("no library can name an opener"),
        });
        ensure!(one == other, "{name} has two types, {one} and {other}");
        Ok(())
    }
}
