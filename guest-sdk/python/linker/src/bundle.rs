//! Writes one bundle as a module.
//!
//! Every bundle imports its memory from `snapshot`, so that one compiled module serves all
//! snapshots. The first bundle exports the table, the stack pointer and the tags of exceptions.
//! A bundle imports a function of an earlier one from the module that has that bundle's name.

use std::collections::HashMap;
use std::convert::Infallible;

use anyhow::{Context, Result, bail};
use wasm_encoder::reencode::{self, Reencode, RoundtripReencoder};
use wasm_encoder::{
    self as encoder, BlockType, ConstExpr, EntityType, ExportKind, GlobalType, MemArg, MemoryType,
    RefType, TableType, TagKind, TagType, ValType,
};
use wasmparser::{FuncType, Operator};

use crate::program::Program;
use crate::recursion::{self, PADDING_BYTES};
use crate::symbols::Function;

/// C++ throws with the first of these tags, and `longjmp` with the second.
const TAGS: [&str; 2] = ["__cpp_exception", "__c_longjmp"];
const STACK_POINTER: u32 = 0;
const STACK_POINTER_TYPE: GlobalType =
    GlobalType { val_type: ValType::I32, mutable: true, shared: false };

#[derive(Default)]
struct Sections {
    types: encoder::TypeSection,
    imports: encoder::ImportSection,
    functions: encoder::FunctionSection,
    tables: encoder::TableSection,
    tags: encoder::TagSection,
    globals: encoder::GlobalSection,
    exports: encoder::ExportSection,
    elements: encoder::ElementSection,
    code: encoder::CodeSection,
    data: encoder::DataSection,
}

struct Bundle<'p, 'a> {
    program: &'p Program<'a>,
    number: usize,
    sections: Sections,
    type_indices: HashMap<FuncType, u32>,
    function_indices: HashMap<Function, u32>,
    /// The library whose code is being copied, which gives its indices their meaning.
    library: usize,
}

pub fn encode(program: &Program<'_>, number: usize, keeps_names: bool) -> Result<Vec<u8>> {
    let (own, imported): (Vec<Function>, Vec<Function>) = program.used[number]
        .iter()
        .partition(|it| program.bundle_of(**it) == number && !matches!(it, Function::Host(..)));
    let in_order = || imported.iter().chain(&own).copied().zip(0..);
    let mut bundle = Bundle {
        program,
        number,
        sections: Sections::default(),
        type_indices: HashMap::new(),
        function_indices: in_order().collect(),
        library: 0,
    };
    bundle.declare_shared_state();
    for function in &imported {
        bundle.import(*function);
    }
    for function in &own {
        bundle
            .define(*function)
            .with_context(|| program.libraries[function.library()].path.to_owned())?;
    }
    if number == 0 {
        bundle.export_entry_points();
    }
    bundle.fill_table();

    let Sections {
        types,
        imports,
        functions,
        tables,
        tags,
        globals,
        exports,
        elements,
        code,
        data,
    } = &bundle.sections;
    let mut module = encoder::Module::new();
    module.section(types).section(imports).section(functions).section(tables).section(tags);
    module.section(globals).section(exports).section(elements);
    module.section(&encoder::DataCountSection { count: data.len() }).section(code).section(data);
    if keeps_names {
        let mut names = encoder::NameMap::new();
        for (function, index) in in_order() {
            names.append(index, program.name_of(function).unwrap_or("unnamed"));
        }
        let mut section = encoder::NameSection::new();
        section.functions(&names);
        module.section(&section);
    }
    Ok(module.finish())
}

impl Bundle<'_, '_> {
    fn add_type(&mut self, ty: FuncType) -> u32 {
        let types = &mut self.sections.types;
        *self.type_indices.entry(ty).or_insert_with_key(|ty| {
            types
                .ty()
                .func_type(&RoundtripReencoder.func_type(ty.clone()).expect("it has no index"));
            types.len() - 1
        })
    }

    fn add_type_of(&mut self, function: Function) -> u32 {
        self.add_type(match function {
            Function::Host(library, index)
            | Function::Defined(library, index)
            | Function::Missing(library, index) => {
                self.program.libraries[library].type_of(index).clone()
            }
            Function::Opener(_) => FuncType::new([], [wasmparser::ValType::I32]),
        })
    }

    fn declare_shared_state(&mut self) {
        let program = self.program;
        let func_type_idx = self.add_type(FuncType::new([wasmparser::ValType::I32], []));
        let tag = TagType { kind: TagKind::Exception, func_type_idx };
        let size = program.table_size.into();
        let table = TableType {
            element_type: RefType::FUNCREF,
            table64: false,
            minimum: size,
            maximum: Some(size),
            shared: false,
        };
        let memory = MemoryType {
            minimum: program.memory_size.div_ceil(1 << 16).into(),
            maximum: None,
            memory64: false,
            shared: false,
            page_size_log2: None,
        };
        let Sections { imports, tables, tags, globals, exports, .. } = &mut self.sections;
        imports.import("snapshot", "memory", memory);
        if self.number == 0 {
            tables.table(table);
            globals.global(STACK_POINTER_TYPE, &ConstExpr::i32_const(program.stack_top));
            exports.export("table", ExportKind::Table, 0);
            exports.export("stack_pointer", ExportKind::Global, STACK_POINTER);
            for (name, index) in TAGS.into_iter().zip(0..) {
                tags.tag(tag);
                exports.export(name, ExportKind::Tag, index);
            }
        } else {
            let first = program.bundles[0];
            imports.import(first, "table", table).import(
                first,
                "stack_pointer",
                STACK_POINTER_TYPE,
            );
            for name in TAGS {
                imports.import(first, name, tag);
            }
        }
    }

    fn import(&mut self, function: Function) {
        let ty = EntityType::Function(self.add_type_of(function));
        let program = self.program;
        if let Function::Host(library, index) = function {
            let import = &program.libraries[library].imported_functions[index as usize];
            self.sections.imports.import(import.module, import.name, ty);
        } else {
            let owner = program.bundles[program.bundle_of(function)];
            self.sections.imports.import(owner, &export_name(function), ty);
        }
    }

    fn define(&mut self, function: Function) -> Result<()> {
        self.library = function.library();
        let body = match function {
            Function::Defined(_, index) => self.copy_body(index)?,
            Function::Opener(_) => self.opener(),
            Function::Host(..) | Function::Missing(..) => {
                let mut body = encoder::Function::new([]);
                body.instructions().unreachable().end();
                body
            }
        };
        let ty = self.add_type_of(function);
        self.sections.functions.function(ty);
        self.sections.code.function(&body);
        if self.program.used[self.number + 1..].iter().any(|later| later.contains(&function)) {
            let index = self.function_indices[&function];
            self.sections.exports.export(&export_name(function), ExportKind::Func, index);
        }
        Ok(())
    }

    fn copy_body(&mut self, index: u32) -> Result<encoder::Function> {
        let program = self.program;
        let original =
            program.libraries[self.library].body(index).context("a function has no body")?;
        let globals = &program.placements[self.library].globals.0;
        let is_padded = recursion::needs_padding(program, Function::Defined(self.library, index))?;
        let mut body = self.new_function_with_parsed_locals(original)?;
        for operator in original.get_operators_reader()? {
            match operator? {
                Operator::GlobalGet { global_index } => match globals[global_index as usize] {
                    Some(address) => drop(body.instructions().i32_const(address)),
                    None => drop(body.instructions().global_get(STACK_POINTER)),
                },
                Operator::GlobalSet { global_index }
                    if globals[global_index as usize].is_none() =>
                {
                    body.instructions().global_set(STACK_POINTER);
                }
                call @ (Operator::Call { .. } | Operator::CallIndirect { .. }) if is_padded => {
                    move_stack_pointer(&mut body, -PADDING_BYTES);
                    body.instruction(&self.instruction(call)?);
                    move_stack_pointer(&mut body, PADDING_BYTES);
                }
                other @ (Operator::GlobalSet { .. }
                | Operator::MemoryInit { .. }
                | Operator::RefFunc { .. }
                | Operator::TableGrow { .. }) => bail!("{other:?} cannot be linked ahead of time"),
                other => drop(body.instruction(&self.instruction(other)?)),
            }
        }
        Ok(body)
    }

    /// Generates the function that sets the current library up when it is first called.
    fn opener(&mut self) -> encoder::Function {
        let placement = &self.program.placements[self.library];
        let flag = MemArg { offset: placement.opened_flag.into(), align: 0, memory_index: 0 };
        let mut body = encoder::Function::new([]);
        let mut code = body.instructions();
        code.i32_const(0).i32_load8_u(flag).i32_eqz().if_(BlockType::Empty);
        code.i32_const(0).i32_const(1).i32_store8(flag);
        let segments = &self.program.libraries[self.library].data;
        for (segment, address) in segments.iter().zip(&placement.data_addresses) {
            code.i32_const(*address).i32_const(0).i32_const(segment.data.len() as i32);
            code.memory_init(0, self.sections.data.len());
            self.sections.data.passive(segment.data.iter().copied());
        }
        for initializer in &placement.initializers {
            code.call(self.function_indices[initializer]);
            if let Function::Opener(_) = initializer {
                code.drop();
            }
        }
        code.end().i32_const(placement.python_initializer as i32).end();
        body
    }

    /// Exports what the host calls. That includes `initialize`, which fills an empty memory.
    fn export_entry_points(&mut self) {
        let mut body = encoder::Function::new([]);
        for opener in self.program.first_openers() {
            body.instructions().call(self.function_indices[&opener]).drop();
        }
        body.instructions().end();
        let ty = self.add_type(FuncType::new([], []));
        let Sections { functions, code, exports, .. } = &mut self.sections;
        functions.function(ty);
        code.function(&body);
        exports.export("initialize", ExportKind::Func, self.function_indices.len() as u32);
        for (name, function) in &self.program.exports {
            exports.export(name, ExportKind::Func, self.function_indices[function]);
        }
    }

    fn fill_table(&mut self) {
        let own = self.program.table.iter().filter(|(_, (_, bundle))| *bundle == self.number);
        let slots = Vec::from_iter(own.map(|(slot, (it, _))| (*slot, self.function_indices[it])));
        for adjacent in slots.chunk_by(|one, next| one.0 + 1 == next.0) {
            let functions = adjacent.iter().map(|(_, index)| *index).collect();
            let first_slot = ConstExpr::i32_const(adjacent[0].0 as i32);
            self.sections.elements.active(
                None,
                &first_slot,
                encoder::Elements::Functions(functions),
            );
        }
    }
}

impl Reencode for Bundle<'_, '_> {
    type Error = Infallible;

    fn type_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        Ok(self.add_type(self.program.libraries[self.library].types[index as usize].clone()))
    }

    fn function_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        Ok(self.function_indices[&self.program.placements[self.library].functions[index as usize]])
    }

    fn tag_index(&mut self, index: u32) -> Result<u32, reencode::Error> {
        let name = self.program.libraries[self.library].tag_names.get(&index);
        let position = TAGS.iter().position(|tag| Some(tag) == name);
        Ok(position.expect("a library's tags are those of C++ and longjmp, by name") as u32)
    }
}

fn move_stack_pointer(body: &mut encoder::Function, bytes: i32) {
    body.instructions()
        .global_get(STACK_POINTER)
        .i32_const(bytes)
        .i32_add()
        .global_set(STACK_POINTER);
}

fn export_name(function: Function) -> String {
    match function {
        Function::Defined(library, index) => format!("{library}.{index}"),
        other => other.library().to_string(),
    }
}
