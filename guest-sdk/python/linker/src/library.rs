//! Reads the parts of one input module.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};
use wasmparser::{
    Data, Dylink0Subsection, Element, ExternalKind, FromReader, FuncType, FunctionBody, Global,
    Import, KnownCustom, MemInfo, Name, Parser, Payload, SectionLimited, SymbolFlags, TypeRef,
};

const WASM_PAGE_BYTES: u32 = 1 << 16;

/// A shared library, or the statically linked C library. Functions, globals and tags are numbered
/// as in the file, with the imported ones first.
#[derive(Default)]
pub struct Library<'a> {
    pub path: &'a str,
    pub bundle: usize,
    /// The bytes of static data, with the alignment that they need.
    pub memory_size: u32,
    pub memory_alignment: u32,
    pub table_size: u32,
    pub types: Vec<FuncType>,
    pub imported_functions: Vec<Import<'a>>,
    pub imported_globals: Vec<Import<'a>>,
    /// The imports that may stay undefined.
    pub weak_imports: HashSet<&'a str>,
    /// The type of each function, imported or not.
    pub function_types: Vec<u32>,
    pub function_names: BTreeMap<u32, &'a str>,
    pub bodies: Vec<FunctionBody<'a>>,
    pub globals: Vec<Global<'a>>,
    pub tag_names: BTreeMap<u32, &'a str>,
    pub exported_functions: BTreeMap<&'a str, u32>,
    pub exported_globals: BTreeMap<&'a str, u32>,
    pub elements: Vec<Element<'a>>,
    pub data: Vec<Data<'a>>,
    pub start: Option<u32>,
}

impl<'a> Library<'a> {
    pub fn parse(path: &'a str, bundle: usize, bytes: &'a [u8]) -> Result<Self> {
        let mut library = Self { path, bundle, memory_alignment: 1, ..Self::default() };
        for payload in Parser::new(0).parse_all(bytes) {
            library.read(payload?)?;
        }
        Ok(library)
    }

    fn read(&mut self, payload: Payload<'a>) -> Result<()> {
        match payload {
            Payload::TypeSection(section) => {
                self.types = section.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
            }
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    self.add_import(import?);
                }
            }
            Payload::FunctionSection(section) => self.function_types.extend(all(section)?),
            // Only the C library has a table and a memory of its own, which both start at zero.
            Payload::TableSection(section) => self.table_size = all(section)?[0].ty.initial as u32,
            Payload::MemorySection(section) => {
                self.memory_size = all(section)?[0].initial as u32 * WASM_PAGE_BYTES;
            }
            Payload::GlobalSection(section) => self.globals = all(section)?,
            Payload::ExportSection(section) => {
                for export in all(section)? {
                    let (name, index) = (export.name, export.index);
                    match export.kind {
                        ExternalKind::Func => drop(self.exported_functions.insert(name, index)),
                        ExternalKind::Global => drop(self.exported_globals.insert(name, index)),
                        ExternalKind::Tag => drop(self.tag_names.insert(index, name)),
                        _ => {}
                    }
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::ElementSection(section) => self.elements = all(section)?,
            Payload::DataSection(section) => self.data = all(section)?,
            Payload::CodeSectionEntry(body) => self.bodies.push(body),
            Payload::CustomSection(section) => self.read_custom(section.as_known())?,
            Payload::UnknownSection { id, .. } => bail!("it has the unknown section {id}"),
            _ => {}
        }
        Ok(())
    }

    fn add_import(&mut self, import: Import<'a>) {
        match import.ty {
            TypeRef::Func(ty) => {
                self.function_types.push(ty);
                self.imported_functions.push(import);
            }
            TypeRef::Global(_) => self.imported_globals.push(import),
            TypeRef::Tag(_) => {
                drop(self.tag_names.insert(self.tag_names.len() as u32, import.name))
            }
            _ => {}
        }
    }

    fn read_custom(&mut self, section: KnownCustom<'a>) -> Result<()> {
        match section {
            KnownCustom::Dylink0(subsections) => {
                for subsection in subsections {
                    match subsection? {
                        Dylink0Subsection::MemInfo(needs) => self.set_needs(needs),
                        Dylink0Subsection::ImportInfo(imports) => self.weak_imports.extend(
                            (imports.iter())
                                .filter(|import| import.flags.contains(SymbolFlags::BINDING_WEAK))
                                .map(|import| import.field),
                        ),
                        _ => {}
                    }
                }
            }
            KnownCustom::Name(subsections) => {
                for subsection in subsections {
                    let Name::Function(names) = subsection? else { continue };
                    let names = all(names)?.into_iter();
                    self.function_names.extend(names.map(|named| (named.index, named.name)));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn set_needs(&mut self, needs: MemInfo) {
        self.memory_size = needs.memory_size;
        self.memory_alignment = 1 << needs.memory_alignment;
        self.table_size = needs.table_size;
    }

    /// Returns the body of a function, unless it is imported.
    pub fn body(&self, function: u32) -> Option<&FunctionBody<'a>> {
        self.bodies.get((function as usize).checked_sub(self.imported_functions.len())?)
    }

    pub fn type_of(&self, function: u32) -> &FuncType {
        &self.types[self.function_types[function as usize] as usize]
    }

    /// Returns the function that makes this library's Python module, if it is an extension module.
    pub fn python_initializer(&self) -> Option<u32> {
        let (module, _) = self.path.rsplit('/').next()?.split_once(".cpython-")?;
        self.exported_functions.get(&*format!("PyInit_{module}")).copied()
    }
}

fn all<'a, T: FromReader<'a>>(section: SectionLimited<'a, T>) -> wasmparser::Result<Vec<T>> {
    section.into_iter().collect()
}
