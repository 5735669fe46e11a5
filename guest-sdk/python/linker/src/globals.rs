//! Works out the values of a library's globals, which hold the addresses that its code uses.

use anyhow::{Context, Result, bail};
use wasmparser::{ConstExpr, Operator, OperatorsReader};

use crate::library::Library;

/// The value of each global of one library. It is `None` for the stack pointer, which is the only
/// global that changes once the library has been loaded.
#[derive(Default)]
pub struct Globals(pub Vec<Option<i32>>);

impl Globals {
    /// Adds the library's own globals to its imported ones. A start function may set them, so that
    /// function is run here, and never in the sandbox.
    pub fn add_own(&mut self, library: &Library<'_>) -> Result<()> {
        for global in &library.globals {
            let value = self.evaluate(library, &global.init_expr)?;
            self.0.push(Some(value));
        }
        library.start.map_or(Ok(()), |start| self.call(library, start))
    }

    pub fn evaluate(&mut self, library: &Library<'_>, expression: &ConstExpr<'_>) -> Result<i32> {
        self.run(library, expression.get_operators_reader())?.pop().context("a constant is empty")
    }

    fn call(&mut self, library: &Library<'_>, function: u32) -> Result<()> {
        let body = library.body(function).context("a start function calls an import")?;
        self.run(library, body.get_operators_reader()?).map(drop)
    }

    /// Interprets the few instructions that `wasm-ld` generates, and returns the final stack.
    fn run(&mut self, library: &Library<'_>, code: OperatorsReader<'_>) -> Result<Vec<i32>> {
        let mut stack = Vec::new();
        for operator in code {
            let mut pop = || stack.pop().context("the stack is empty");
            match operator? {
                Operator::I32Const { value } => stack.push(value),
                Operator::I32Add => {
                    let sum = i32::wrapping_add(pop()?, pop()?);
                    stack.push(sum);
                }
                Operator::GlobalGet { global_index } => {
                    stack.push(self.0[global_index as usize].context("it uses the stack")?);
                }
                Operator::GlobalSet { global_index } => {
                    self.0[global_index as usize] = Some(pop()?)
                }
                Operator::Call { function_index } => self.call(library, function_index)?,
                // This clears the library's zeroed variables, whose memory nothing has used before.
                Operator::MemoryFill { .. } => stack.clear(),
                Operator::End => {}
                other => bail!("{other:?} cannot be run while linking"),
            }
        }
        Ok(stack)
    }
}
