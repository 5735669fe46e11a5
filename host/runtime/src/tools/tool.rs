use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolcell_protocol::Json;

use crate::tools::{ArgumentKind, CallContext, Effects, OrderPermit, ToolError};

/// Whether calling a tool can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    Read,
    Write,
}

/// What a tool may know of one call.
///
/// The next call on its resource waits until this is dropped, so move it into work that goes on
/// after a timeout.
#[derive(Clone)]
#[non_exhaustive]
pub struct Call {
    /// That of the run's result, and of its [`Script`](crate::Script).
    pub run_id: String,
    /// The same for every attempt of this call, and for no other call.
    pub idempotency_key: String,
    /// It is declared a read, or idempotent.
    pub may_repeat: bool,
    pub(crate) _held: Option<OrderPermit>,
}

type Handler =
    dyn Fn(Value, CallContext) -> BoxFuture<'static, Result<Json, ToolError>> + Send + Sync;
type Normalise = fn(&mut Value) -> Result<(), ToolError>;
type LazySchema = LazyLock<Value, Box<dyn FnOnce() -> Value + Send>>;

/// Something that scripts can call. It runs on the host, with the host's authority.
///
/// A tool counts as a write unless it is marked [`read_only`](Self::read_only). Dots in its name
/// make groups: scripts reach `shop.price` with `from host_tools import shop`.
pub struct Tool {
    pub(crate) name: String,
    pub(crate) description: String,
    // Made on first use, since a short run may need none of them.
    pub(crate) input_schema: LazySchema,
    pub(crate) output_schema: LazySchema,
    pub(crate) effects: Effects,
    /// For a tool whose calls differ, as GET does from POST.
    effect_by: Option<fn(&Value) -> Effect>,
    /// Rewrites a call's arguments to what the tool will really do, before anything judges them.
    pub(crate) normalise: Option<Normalise>,
    /// The arguments that are more than plain values, by name.
    pub(crate) argument_kinds: &'static [(&'static str, ArgumentKind)],
    pub(crate) uses_files: bool,
    pub(crate) uses_shell: bool,
    pub(crate) handler: Box<Handler>,
}

impl Tool {
    /// A tool from an async function. The schemas come from its types, and the parameters'
    /// documentation from the doc comments of `A`'s fields.
    ///
    /// The function must not block its thread: see [`blocking`](Self::blocking). Its future is
    /// dropped if the run ends first.
    pub fn new<A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::typed::<A, R>(name.into(), description.into(), move |arguments, _| {
            let called = parse(arguments).map(&function);
            async move { encode(&called?.await?) }.boxed()
        })
    }

    /// A tool from a function that blocks. It runs on a thread of its own, and to its end.
    pub fn blocking<A, R>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A) -> Result<R, ToolError> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
    {
        Self::built_in(name.into(), description.into(), move |arguments, _| function(arguments))
    }

    /// A tool whose arguments are described by a JSON Schema of an object.
    pub fn from_schema<F>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        function: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        Self::new(name, description, function).input_schema(input_schema)
    }

    /// Like [`new`](Self::new), for a function that also needs to know about the [`Call`].
    pub fn with_call<A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::built_in_async(name, description, move |arguments, context: CallContext| {
            function(arguments, context.call())
        })
    }

    /// A blocking tool that works on the run's own sandbox.
    pub(crate) fn built_in<A, R>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A, &CallContext) -> Result<R, ToolError> + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
    {
        let function = Arc::new(function);
        Self::typed::<A, R>(name.into(), description.into(), move |arguments, context| {
            let function = function.clone();
            let call = move || encode(&function(parse(arguments)?, &context)?);
            async move { tokio::task::spawn_blocking(call).await? }.boxed()
        })
    }

    /// The same for an async function.
    pub(crate) fn built_in_async<A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A, CallContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self::typed::<A, R>(name.into(), description.into(), move |arguments, context| {
            let called = parse(arguments).map(|arguments| function(arguments, context));
            async move { encode(&called?.await?) }.boxed()
        })
    }

    fn typed<A: JsonSchema + 'static, R: JsonSchema + 'static>(
        name: String,
        description: String,
        handler: impl Fn(Value, CallContext) -> BoxFuture<'static, Result<Json, ToolError>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            name,
            description,
            input_schema: LazyLock::new(Box::new(input_schema::<A>)),
            output_schema: LazyLock::new(Box::new(|| {
                schema::<R>(SchemaSettings::default().for_serialize())
            })),
            effects: Effects::default(),
            effect_by: None,
            normalise: None,
            argument_kinds: &[],
            uses_files: false,
            uses_shell: false,
            handler: Box::new(handler),
        }
    }

    /// Declares that the tool changes nothing, so its calls do not count against the write limit.
    pub fn read_only(self) -> Self {
        self.effects(Effects::default().read_only(true))
    }

    /// Fails a call that takes longer. Without one, only the run's time limit applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.effects(Effects::default().timeout(timeout))
    }

    /// Adds to what is declared about it.
    pub fn effects(self, effects: Effects) -> Self {
        Self { effects: effects.over(self.effects), ..self }
    }

    pub(crate) fn effect_of(&self, arguments: &Value) -> Effect {
        let by_call = self.effect_by.filter(|_| self.effects.read_only.is_none());
        by_call.map_or(self.effects.effect(), |effect| effect(arguments))
    }

    pub(crate) fn kind_of(&self, argument: &str) -> ArgumentKind {
        let found = self.argument_kinds.iter().find(|(name, _)| *name == argument);
        found.map_or(ArgumentKind::Plain, |(_, kind)| *kind)
    }

    pub(crate) fn path_argument(&self) -> Option<(&'static str, ArgumentKind)> {
        self.argument_kinds.iter().copied().find(|(_, kind)| kind.is_path())
    }

    pub(crate) fn with_kinds(self, kinds: &'static [(&'static str, ArgumentKind)]) -> Self {
        Self { argument_kinds: kinds, ..self }
    }

    pub(crate) fn normalised_by(self, normalise: Normalise) -> Self {
        Self { normalise: Some(normalise), ..self }
    }

    /// Replaces the schema that arguments are checked against.
    pub fn input_schema(self, schema: Value) -> Self {
        Self { input_schema: LazyLock::new(Box::new(|| schema)), ..self }
    }

    pub(crate) fn effect_by(self, effect: fn(&Value) -> Effect) -> Self {
        Self { effect_by: Some(effect), ..self }
    }

    /// Describes the result to models. It is not checked.
    pub fn output_schema(self, schema: Value) -> Self {
        Self { output_schema: LazyLock::new(Box::new(|| schema)), ..self }
    }

    pub(crate) fn using_files(self) -> Self {
        Self { uses_files: true, ..self }
    }

    pub(crate) fn using_shell(self) -> Self {
        Self { uses_shell: true, ..self }
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tool").field("name", &self.name).finish_non_exhaustive()
    }
}

fn schema<T: JsonSchema>(mut settings: SchemaSettings) -> Value {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = SchemaGenerator::new(settings).into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn input_schema<A: JsonSchema>() -> Value {
    let mut schema = schema::<A>(SchemaSettings::default());
    let flattens = ["allOf", "anyOf", "oneOf"].iter().any(|key| schema.get(key).is_some());
    // Serde would drop a misspelt optional argument, and the call would do something else.
    if schema["type"] == "object" && !flattens && schema.get("additionalProperties").is_none() {
        schema["additionalProperties"] = false.into();
    }
    schema
}

fn parse<A: DeserializeOwned>(arguments: Value) -> Result<A, ToolError> {
    serde_path_to_error::deserialize(arguments).map_err(ToolError::invalid_arguments)
}

fn encode(result: &impl Serialize) -> Result<Json, ToolError> {
    serde_json::value::to_raw_value(result)
        .map_err(|error| ToolError::new(format!("the tool's result is not JSON: {error}")).made())
}
