//! A tool, and the ways to make one from a Rust function.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio_util::task::task_tracker::TaskTrackerToken;
use toolcell_protocol::Json;

use crate::tools::{
    ArgumentKind, CallContext, Effects, ExactValues, OrderPermit, ToolError, ToolState,
};
use crate::util::relay::unblock;

/// Whether calling a tool can change anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// The tool changes nothing.
    Read,
    /// The tool may change something. This is the default.
    Write,
}

/// What a tool's function is told about the call that it is answering.
///
/// The next call on the same resource waits until this value is dropped, so move it into any work
/// that continues after a timeout.
#[derive(Clone)]
#[non_exhaustive]
pub struct Call {
    /// The id of the run that makes the call, as in its result and its [`Script`](crate::Script).
    pub run_id: String,
    /// A key that is the same for every attempt of this call, and differs for every other call.
    pub idempotency_key: String,
    /// Whether the call may safely be made twice, because it is declared a read or idempotent.
    pub may_repeat: bool,
    /// The call's permits from the rate limiter and from the order of calls on its resource.
    pub(crate) permits: Option<OrderPermit>,
    pub(crate) number: i64,
    /// The gate's `RunFacts`. Its type is hidden, since the gate is a layer above this one.
    pub(crate) run: Arc<dyn Any + Send + Sync>,
    /// The gate's `ModelCall`, if the tool asks a model. The run does not end while the token lives.
    pub(crate) model_call: Option<(Arc<dyn Any + Send + Sync>, TaskTrackerToken)>,
}

/// The declarations that only toolcell's own tools make. `toolcell` does not export this trait.
pub trait ToolInternals {
    fn name(&self) -> &str;

    /// Declares that the tool asks a model. It changes nothing but costs money, so each answer is
    /// committed to the journal, and a resumed run does not ask again. A tool that waits for another
    /// agent, which may change things, is declared this way and then as a write.
    fn asks_model(self) -> Self;

    /// Declares that the tool asks a model, and also starts runs as children of the calling run.
    fn starts_runs(self) -> Self;

    /// Has each call for which `effect` returns a write wait for approval, unless the user says
    /// otherwise.
    fn asks_before_writes(self, effect: fn(&Value) -> Effect) -> Self;

    /// Makes a tool that works on what its run or session keeps in a [`ToolState`]. A run's calls of
    /// such tools happen one by one, in the order issued.
    fn keeping_state<A, R, F>(
        name: &str,
        description: &str,
        function: impl Fn(A, CallContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static;

    /// Declares that `effect` tells the calls that read from those that write.
    fn writes_if(self, effect: fn(&Value) -> Effect) -> Self;

    /// Declares that rules are to judge the argument `url` as a URL.
    fn taking_url(self) -> Self;

    /// Declares that the arguments alone do not say what a call acts on. What `find` returns is
    /// shown with them in a question, and the approval holds only while that stays the same.
    fn acting_on(self, find: Box<FindTarget>) -> Self;

    /// Leaves the tool out of what a model is told in advance, so that it costs no tokens. It can
    /// still be searched for and called.
    fn unlisted(self) -> Self;
}

impl ToolInternals for Tool {
    fn name(&self) -> &str {
        &self.name
    }

    fn asks_model(self) -> Self {
        Self { asks_model: true, ..self }.read_only()
    }

    fn starts_runs(self) -> Self {
        Self { starts_runs: true, ..self }.asks_model()
    }

    fn asks_before_writes(self, effect: fn(&Value) -> Effect) -> Self {
        Self { writes_need_approval: true, ..self }.effect_by(effect)
    }

    fn keeping_state<A, R, F>(
        name: &str,
        description: &str,
        function: impl Fn(A, CallContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Serialize + JsonSchema + 'static,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        Self { keeps_state: true, ..Self::built_in_async(name, description, function) }
    }

    fn writes_if(self, effect: fn(&Value) -> Effect) -> Self {
        self.effect_by(effect)
    }

    fn taking_url(self) -> Self {
        self.with_kinds(&[("url", ArgumentKind::Url)])
    }

    fn acting_on(self, find: Box<FindTarget>) -> Self {
        Self { find_target: Some(find), ..self }
    }

    fn unlisted(self) -> Self {
        Self { is_listed: false, ..self }
    }
}

type FindTarget = dyn Fn(&ToolState, &Value) -> Result<Map<String, Value>, ToolError> + Send + Sync;

type Handler =
    dyn Fn(Value, CallContext) -> BoxFuture<'static, Result<Json, ToolError>> + Send + Sync;
type Normalise = fn(&mut Value) -> Result<(), ToolError>;
type LazySchema = LazyLock<Value, Box<dyn FnOnce() -> Value + Send>>;

/// A tool is a function that scripts can call. It runs on the host, with the host's authority.
///
/// A tool counts as a write unless it is marked [`read_only`](Self::read_only). Dots in its name
/// make groups: scripts reach `shop.price` with `from host_tools import shop`.
pub struct Tool {
    pub(crate) name: String,
    pub(crate) description: String,
    // The schemas are made on first use, since a short run may need none of them.
    pub(crate) input_schema: LazySchema,
    pub(crate) output_schema: LazySchema,
    pub(crate) effects: Effects,
    /// Works out the effect of each call, for a tool whose calls differ as GET does from POST.
    effect_by: Option<fn(&Value) -> Effect>,
    /// Rewrites a call's arguments to what the tool will really do, before anything judges them.
    pub(crate) normalise: Option<Normalise>,
    /// The arguments that are more than plain values, by name.
    pub(crate) argument_kinds: &'static [(&'static str, ArgumentKind)],
    pub(crate) exact_values: ExactValues,
    pub(crate) uses_files: bool,
    pub(crate) uses_shell: bool,
    pub(crate) asks_model: bool,
    pub(crate) starts_runs: bool,
    pub(crate) keeps_state: bool,
    pub(crate) find_target: Option<Box<FindTarget>>,
    pub(crate) is_listed: bool,
    /// Whether the calls that are writes wait for approval, unless the user says otherwise.
    pub(crate) writes_need_approval: bool,
    pub(crate) handler: Box<Handler>,
}

impl Tool {
    /// Makes a tool from an async function. The schemas come from the function's types, and the
    /// parameters' documentation from the doc comments of `A`'s fields.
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

    /// Makes a tool from a function that blocks. Each call runs on a thread of its own, and runs to
    /// its end even if it times out or the run ends first.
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

    /// Makes a tool from an async function that takes and returns JSON. Its arguments are checked
    /// against `input_schema`, which is the JSON Schema of an object.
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

    /// Makes a tool as [`new`](Self::new) does, from a function that also takes the [`Call`].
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

    /// Makes a tool from a function that blocks, and that can reach the run's own sandbox.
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
            async move { unblock(call).await? }.boxed()
        })
    }

    /// Makes a tool from an async function that can reach the run's own sandbox.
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
            exact_values: ExactValues::None,
            uses_files: false,
            uses_shell: false,
            asks_model: false,
            starts_runs: false,
            keeps_state: false,
            find_target: None,
            is_listed: true,
            writes_need_approval: false,
            handler: Box::new(handler),
        }
    }

    /// Declares that the tool changes nothing, so its calls do not count against the write limit.
    /// By default a tool counts as a write.
    pub fn read_only(self) -> Self {
        self.effects(Effects::default().read_only(true))
    }

    /// Fails a call that takes longer than `timeout`. By default only the run's time limit applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.effects(Effects::default().timeout(timeout))
    }

    /// Declares the tool's side effects. Settings that `effects` leaves out keep their earlier
    /// values.
    pub fn effects(self, effects: Effects) -> Self {
        Self { effects: effects.with_defaults(self.effects), ..self }
    }

    pub(crate) fn effect_of(&self, arguments: &Value) -> Effect {
        let by_call = self.effect_by.filter(|_| self.effects.read_only.is_none());
        by_call.map_or(self.effects.effect(), |effect| effect(arguments))
    }

    pub(crate) fn kind_of(&self, argument: &str) -> ArgumentKind {
        let found = self.argument_kinds.iter().find(|(name, _)| *name == argument);
        found.map_or(ArgumentKind::Plain, |(_, kind)| *kind)
    }

    pub(crate) fn takes_url(&self) -> bool {
        self.argument_kinds.iter().any(|(_, kind)| *kind == ArgumentKind::Url)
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

    /// Replaces the schema that arguments are checked against. By default it comes from the type of
    /// the function's argument.
    pub fn input_schema(self, schema: Value) -> Self {
        Self { input_schema: LazyLock::new(Box::new(|| schema)), ..self }
    }

    pub(crate) fn effect_by(self, effect: fn(&Value) -> Effect) -> Self {
        Self { effect_by: Some(effect), ..self }
    }

    /// Replaces the schema that describes the result to models. Results are not checked against it.
    /// By default it comes from the type of the function's result.
    pub fn output_schema(self, schema: Value) -> Self {
        Self { output_schema: LazyLock::new(Box::new(|| schema)), ..self }
    }

    #[doc(hidden)]
    pub fn taking(self, exact_values: ExactValues) -> Self {
        Self { exact_values, ..self }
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
