//! Every tool that the host has, whether or not a run may use it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use toolcell_protocol::Stub;

use crate::{Tool, stubs};

const MAX_NAME_BYTES: usize = 256;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    #[error("two tools are named {0:?}")]
    Duplicate(String),
    #[error("{0:?} cannot name a tool: use 1 to 256 bytes, without spaces or commas")]
    BadName(String),
    #[error("there is no tool named {name:?} to grant; the tools are: {known}")]
    Unknown { name: String, known: String },
}

#[derive(Default)]
pub struct Registry {
    pub(crate) tools: BTreeMap<String, Arc<Registered>>,
    /// From import path to exact name.
    pub(crate) paths: HashMap<String, String>,
}

pub(crate) struct Registered {
    pub tool: Tool,
    /// The name as dotted identifiers.
    pub path: String,
    validator: OnceLock<Result<Validator, String>>,
    stub: OnceLock<Stub>,
}

impl Registry {
    pub fn add(&mut self, tool: Tool) -> Result<(), RegistryError> {
        let name = tool.name.clone();
        let is_unusable = |c: char| c.is_whitespace() || c.is_control() || c == ',';
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_unusable) {
            return Err(RegistryError::BadName(name));
        }
        if self.tools.contains_key(&name) {
            return Err(RegistryError::Duplicate(name));
        }
        let mut path = stubs::import_path(&name);
        while self.paths.contains_key(&path) {
            path.push('_');
        }
        self.paths.insert(path.clone(), name.clone());
        let (validator, stub) = Default::default();
        self.tools.insert(name, Arc::new(Registered { tool, path, validator, stub }));
        Ok(())
    }
}

impl Registered {
    pub fn validator(&self) -> Result<&Validator, &String> {
        let build = || jsonschema::options().offline().build(&self.tool.input_schema);
        self.validator.get_or_init(|| build().map_err(|error| error.to_string())).as_ref()
    }

    pub fn stub(&self) -> &Stub {
        self.stub.get_or_init(|| stubs::stub(&self.tool))
    }

    pub fn signature(&self) -> String {
        stubs::signature(&self.path, self.stub())
    }
}
