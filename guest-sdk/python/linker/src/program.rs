//! Places every library in memory and in the table, and finds the functions that can be reached.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use wasmparser::{DataKind, ElementItems, ElementKind, Import, Operator};

use crate::globals::Globals;
use crate::library::Library;
use crate::symbols::{Function, Symbols};

/// The first bundle exports the functions that have this prefix, without it.
const EXPORT_PREFIX: &str = "toolcell_export_";
/// These run when a library is opened, in this order. A library has only one of the last two.
const INITIALIZERS: [&str; 3] = ["__wasm_apply_data_relocs", "__wasm_call_ctors", "_initialize"];

/// What linking has decided about one library.
#[derive(Default)]
pub struct Placement {
    memory_base: u32,
    table_base: u32,
    /// The address of the byte that says whether the library has been opened.
    pub opened_flag: u32,
    /// What each of the library's function indices means.
    pub functions: Vec<Function>,
    pub globals: Globals,
    /// The address of each data segment.
    pub data_addresses: Vec<i32>,
    /// The functions that opening the library calls, after it has copied the data into memory.
    pub initializers: Vec<Function>,
    /// The slot of the library's `PyInit_` function, or zero.
    pub python_initializer: u32,
}

#[derive(Default)]
pub struct Program<'a> {
    pub bundles: Vec<&'a str>,
    pub libraries: Vec<Library<'a>>,
    pub placements: Vec<Placement>,
    pub memory_size: u32,
    pub stack_top: i32,
    pub table_size: u32,
    /// The function in each slot, and the bundle that puts it there.
    pub table: BTreeMap<u32, (Function, usize)>,
    slots: HashMap<Function, u32>,
    /// The slot of each extension module's opener, by library.
    pub opener_slots: BTreeMap<usize, u32>,
    pub exports: BTreeMap<&'a str, Function>,
    /// The functions that each bundle defines or imports.
    pub used: Vec<BTreeSet<Function>>,
}

impl<'a> Program<'a> {
    pub fn link(bundles: Vec<&'a str>, libraries: Vec<Library<'a>>) -> Result<Self> {
        let mut program = Self { bundles, ..Self::default() };
        let symbols = Symbols::new(&libraries)?;
        let mut problems = Vec::new();
        for (number, library) in libraries.iter().enumerate() {
            program.place(library);
            for index in 0..library.function_types.len() as u32 {
                match symbols.resolve(number, index) {
                    Ok(function) => program.placements[number].functions.push(function),
                    Err(problem) => problems.push(format!("{}: {problem}", library.path)),
                }
            }
        }
        ensure!(problems.is_empty(), "{}", problems.join("\n"));
        for (number, library) in libraries.iter().enumerate() {
            program.fill_table(number, library)?;
        }
        for (number, library) in libraries.iter().enumerate() {
            program.relocate(number, &libraries, &symbols).context(library.path.to_owned())?;
        }
        program.libraries = libraries;
        program.find_used_functions()?;
        program.check_nothing_is_missing()?;
        Ok(program)
    }

    pub fn bundle_of(&self, function: Function) -> usize {
        self.libraries[function.library()].bundle
    }

    fn place(&mut self, library: &Library<'_>) {
        let memory_base = self.memory_size.next_multiple_of(library.memory_alignment);
        let opened_flag = memory_base + library.memory_size;
        let table_base = self.table_size;
        self.placements.push(Placement {
            memory_base,
            table_base,
            opened_flag,
            ..Default::default()
        });
        self.memory_size = opened_flag + 1;
        self.table_size += library.table_size;
    }

    /// Puts the functions whose addresses a library takes itself into its part of the table.
    fn fill_table(&mut self, number: usize, library: &Library<'_>) -> Result<()> {
        let placement = &self.placements[number];
        let mut bases =
            Globals(vec![Some(placement.table_base as i32); library.imported_globals.len()]);
        for element in &library.elements {
            let (ElementKind::Active { offset_expr, .. }, ElementItems::Functions(items)) =
                (&element.kind, &element.items)
            else {
                bail!("{} has an element segment of an unknown kind", library.path);
            };
            let first_slot = bases.evaluate(library, offset_expr)? as u32;
            for (slot, index) in (first_slot..).zip(items.clone()) {
                let function = placement.functions[index? as usize];
                self.table.insert(slot, (function, library.bundle));
                // A function has one address for all libraries, so that pointers to it are equal.
                if function.library() == number {
                    self.slots.entry(function).or_insert(slot);
                }
            }
        }
        Ok(())
    }

    /// Returns a function's address, and gives it one if it has none.
    fn slot_of(&mut self, function: Function, libraries: &[Library<'_>]) -> u32 {
        *self.slots.entry(function).or_insert_with(|| {
            self.table.insert(self.table_size, (function, libraries[function.library()].bundle));
            self.table_size += 1;
            self.table_size - 1
        })
    }

    /// Gives a library the addresses of all that it uses, and decides what opening it does.
    fn relocate(
        &mut self,
        number: usize,
        libraries: &[Library<'a>],
        symbols: &Symbols<'_, '_>,
    ) -> Result<()> {
        let library = &libraries[number];
        let mut needed =
            BTreeSet::from_iter(self.placements[number].functions.iter().map(|it| it.library()));
        let mut globals = Globals::default();
        for import in &library.imported_globals {
            globals.0.push(self.imported_value(number, import, libraries, symbols, &mut needed)?);
        }
        globals.add_own(library)?;
        if let Some(&stack_pointer) = library.exported_globals.get("__stack_pointer") {
            self.stack_top = globals.0[stack_pointer as usize].take().unwrap_or_default();
        }
        let data_addresses = library.data.iter().map(|segment| match &segment.kind {
            DataKind::Active { offset_expr, .. } => globals.evaluate(library, offset_expr),
            DataKind::Passive => bail!("it has passive data, as a library with threads does"),
        });
        let data_addresses = data_addresses.collect::<Result<_>>()?;

        let own = |index: &u32| Function::Defined(number, *index);
        // The libraries that the first bundle shares are open from the start.
        let to_open = needed.into_iter().filter(|it| *it != number && libraries[*it].bundle > 0);
        let initializers = INITIALIZERS.iter().filter_map(|it| library.exported_functions.get(it));
        let initializers = to_open.map(Function::Opener).chain(initializers.map(own)).collect();
        let mut python_initializer = 0;
        if let Some(index) = library.python_initializer() {
            python_initializer = self.slot_of(own(&index), libraries);
            let opener_slot = self.slot_of(Function::Opener(number), libraries);
            self.opener_slots.insert(number, opener_slot);
        }
        for (name, index) in &library.exported_functions {
            self.exports.extend(name.strip_prefix(EXPORT_PREFIX).map(|name| (name, own(index))));
        }
        let earlier = std::mem::take(&mut self.placements[number]);
        self.placements[number] =
            Placement { globals, data_addresses, initializers, python_initializer, ..earlier };
        Ok(())
    }

    /// Returns the value of an imported global, and adds the library that defines it to `needed`.
    fn imported_value(
        &mut self,
        user: usize,
        import: &Import<'_>,
        libraries: &[Library<'_>],
        symbols: &Symbols<'_, '_>,
        needed: &mut BTreeSet<usize>,
    ) -> Result<Option<i32>> {
        let address = match (import.module, import.name) {
            ("env", "__stack_pointer") => return Ok(None),
            ("env", "__memory_base") => Some(self.placements[user].memory_base),
            ("env", "__table_base") => Some(self.placements[user].table_base),
            ("GOT.func", name) => symbols.function(user, name).map(|function| {
                needed.insert(function.library());
                self.slot_of(function, libraries)
            }),
            ("GOT.mem", name) => match symbols.variable(user, name) {
                Some((owner, index)) => {
                    needed.insert(owner);
                    let library = &libraries[owner];
                    let global = &library.globals[index as usize - library.imported_globals.len()];
                    let offset = Globals::default().evaluate(library, &global.init_expr)?;
                    Some(self.placements[owner].memory_base + offset as u32)
                }
                None => None,
            },
            _ => None,
        };
        let address = address.or(libraries[user].weak_imports.contains(import.name).then_some(0));
        Ok(Some(address.with_context(|| format!("{} is undefined", import.name))? as i32))
    }

    /// Returns the openers of the libraries that every sandbox has, which start the guest.
    pub fn first_openers(&self) -> impl Iterator<Item = Function> {
        let is_first = |it: &Library<'_>| it.bundle == 0 && it.python_initializer().is_none();
        let numbered = self.libraries.iter().enumerate();
        numbered.filter(move |(_, it)| is_first(it)).map(|(number, _)| Function::Opener(number))
    }

    fn find_used_functions(&mut self) -> Result<()> {
        let first = self.first_openers().chain(self.exports.values().copied());
        let mut pending = Vec::from_iter(first.map(|function| (function, 0)));
        pending.extend(self.table.values());
        let mut used = vec![BTreeSet::new(); self.bundles.len()];
        while let Some((function, user)) = pending.pop() {
            let owner = self.bundle_of(function);
            ensure!(owner <= user, "{} uses the later {}", self.bundles[user], self.bundles[owner]);
            if !used[user].insert(function) {
            } else if owner != user {
                pending.push((function, owner));
            } else {
                pending.extend(self.callees(function)?.into_iter().map(|callee| (callee, user)));
            }
        }
        self.used = used;
        Ok(())
    }

    fn check_nothing_is_missing(&self) -> Result<()> {
        let missing = Vec::from_iter(self.used.iter().flatten().filter_map(|function| {
            let Function::Missing(library, index) = *function else { return None };
            let library = &self.libraries[library];
            let name = library.imported_functions[index as usize].name;
            (!library.weak_imports.contains(name)).then(|| format!("{}: {name}", library.path))
        }));
        ensure!(missing.is_empty(), "these functions are undefined:\n{}", missing.join("\n"));
        Ok(())
    }

    /// Returns the functions that a function calls directly.
    pub fn callees(&self, function: Function) -> Result<Vec<Function>> {
        let placement = &self.placements[function.library()];
        let body = match function {
            Function::Opener(_) => return Ok(placement.initializers.clone()),
            Function::Defined(library, index) => self.libraries[library].body(index),
            Function::Host(..) | Function::Missing(..) => return Ok(Vec::new()),
        };
        let mut callees = Vec::new();
        for operator in body.context("a function has no body")?.get_operators_reader()? {
            if let Operator::Call { function_index } | Operator::ReturnCall { function_index } =
                operator?
            {
                callees.push(placement.functions[function_index as usize]);
            }
        }
        Ok(callees)
    }

    pub fn name_of(&self, function: Function) -> Option<&'a str> {
        let Function::Defined(library, index) = function else { return None };
        self.libraries[library].function_names.get(&index).copied()
    }
}
