//! Holds the host's tools: those that are fixed, and those of sources that start on first use.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use toolcell_protocol::{CallError, CallErrorKind};

use crate::tools::catalog::{ALL_TOOLS, allows, is_within};
use crate::tools::{Catalog, RateLimiter, Registry, RegistryError, Tool};

/// The name of the built-in tool that reads the output that a result had no room for.
pub const READ_OUTPUT: &str = "read_output";
/// A listing of all tools waits this long for a source. The tools of a slower source are added when
/// it is ready.
const LISTING_TIMEOUT: Duration = Duration::from_secs(15);
/// How often one run may have a source listed without getting the tool that it wanted. Without a
/// limit, a script could flood a server by trying unknown names, or restart a broken one forever.
const MAX_UNSUCCESSFUL_LISTINGS: u32 = 3;

/// A source could not list its tools. That keeps no other source's tools from being used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{source_name} is not available: {cause}")]
pub struct SourceError {
    /// The words by which a message refers to the source, such as "the MCP server git".
    pub source_name: String,
    pub cause: String,
}

impl SourceError {
    pub fn new(source_name: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self { source_name: source_name.into(), cause: cause.to_string() }
    }
}

/// Tools whose list is known only at run time and can change, such as an MCP server's.
#[async_trait]
pub trait ToolSource: Send + Sync {
    /// Returns the name of the group that the source's tools are in.
    fn name(&self) -> &str;
    /// Returns the source's tools, whose names do not include the group.
    async fn list(&self) -> Result<Vec<Tool>, SourceError>;
    /// Completes when the last list has become stale.
    async fn changed(&self);
    /// Shuts the source down. It is called before the host exits.
    async fn close(&self);
}

struct MountedSource {
    source: Arc<dyn ToolSource>,
    /// The group's import path.
    path: String,
    loading: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The task that reloads the source when it changes. It is present once the source's tools are
    /// in the registry.
    watcher: Option<AbortOnDropHandle<()>>,
    failure: Option<SourceError>,
    was_waited_for: bool,
}

struct Shared {
    registry: watch::Sender<Arc<Registry>>,
    sources: Vec<MountedSource>,
    rate_limiter: Arc<RateLimiter>,
}

/// A handle to the host's tools, with the allow-lists that say which of them are granted.
#[derive(Clone)]
pub struct Toolbox {
    shared: Arc<Shared>,
    /// A tool must be on every list, by its own name or its group's.
    allow_lists: Arc<[Vec<String>]>,
    /// These tools are not granted, even if the lists cover them.
    withheld: Arc<BTreeSet<String>>,
    may_steer: bool,
    /// Each source's count towards [`MAX_UNSUCCESSFUL_LISTINGS`]. Only the toolbox of a run has these.
    unsuccessful_listings: Option<Arc<[AtomicU32]>>,
}

impl Toolbox {
    pub fn new(
        mut registry: Registry,
        sources: Vec<Arc<dyn ToolSource>>,
    ) -> Result<Self, RegistryError> {
        let mount = |source: Arc<dyn ToolSource>| {
            let path = registry.reserve_group(source.name())?;
            Ok(MountedSource { source, path, loading: Default::default(), state: Mutex::default() })
        };
        let sources = sources.into_iter().map(mount).collect::<Result<_, _>>()?;
        registry.check_names_and_rules()?;
        let rate_limiter = registry.rate_limiter.clone();
        let registry = Arc::new(registry);
        let shared =
            Arc::new(Shared { registry: watch::Sender::new(registry), sources, rate_limiter });
        Ok(Self {
            shared,
            allow_lists: Arc::default(),
            withheld: Arc::default(),
            may_steer: false,
            unsuccessful_listings: None,
        })
    }

    /// Returns the same tools for one run, which gets its own allowance of listings.
    pub(crate) fn for_run(&self) -> Self {
        let counters = self.shared.sources.iter().map(|_| AtomicU32::new(0)).collect();
        Self { unsuccessful_listings: Some(counters), ..self.clone() }
    }

    pub(crate) fn unrestricted(&self) -> Self {
        Self { allow_lists: Arc::default(), withheld: Arc::default(), ..self.clone() }
    }

    /// Also grants the tools that steer the agent, which a model gets and its scripts do not.
    pub fn for_model(&self) -> Self {
        Self { may_steer: true, ..self.clone() }
    }

    /// Lists the names of the granted tools and sources, without starting any source.
    pub fn summary(&self) -> String {
        let catalog = self.now();
        // The browser's tools come with `--allow-host`, which is compared by itself. With them in
        // this list, no run of a release that lacked them could be resumed.
        let tools = catalog.tools().filter(|entry| !entry.tool.keeps_state);
        let tools = tools.map(|entry| entry.tool.name.as_str());
        let sources = self.granted_sources().map(|(_, mounted)| mounted.source.name());
        // These two tools are left out, since whether a host has them depends only on how long it
        // lives, and on its home folder.
        let names = tools.chain(sources).filter(|name| ![READ_OUTPUT, "skill_view"].contains(name));
        Vec::from_iter(names).join(", ")
    }

    pub(crate) fn rate_limiter(&self) -> &RateLimiter {
        &self.shared.rate_limiter
    }

    /// Grants no more than these tools or groups, each of which must be granted so far.
    pub fn only(&self, names: &[String]) -> Result<Self, RegistryError> {
        let catalog = self.now();
        for name in names {
            let is_known = name == ALL_TOOLS
                || catalog.tools().any(|entry| is_within(&entry.tool.name, name))
                || (self
                    .shared
                    .sources
                    .iter()
                    .any(|mounted| is_within(name, mounted.source.name()))
                    && self.may_grant(name));
            if !is_known {
                return Err(RegistryError::Unknown { name: name.clone(), known: catalog.names() });
            }
        }
        let allow_lists = self.allow_lists.iter().cloned().chain([names.to_vec()]).collect();
        Ok(Self { allow_lists, ..self.clone() })
    }

    /// Works like [`only`](Self::only), and also accepts the names of tools that steer the agent.
    /// Naming one here keeps it for the model, and does not give it to scripts.
    pub(crate) fn only_for_agent(&self, names: &[String]) -> Result<Self, RegistryError> {
        Ok(Self { may_steer: self.may_steer, ..self.for_model().only(names)? })
    }

    /// Takes away the tools with these exact names, which need not exist.
    pub(crate) fn without(mut self, names: &BTreeSet<String>) -> Self {
        if !names.is_empty() {
            self.withheld = Arc::new(&*self.withheld | names);
        }
        self
    }

    /// Lists the tools that steer the agent, as far as they are known without starting a source.
    pub fn steering_tools(&self) -> Vec<String> {
        let registry = self.shared.registry.borrow();
        let tools = registry.tools.values().map(|entry| &entry.tool);
        let steering = tools.filter(|tool| tool.effects.steers_agent == Some(true));
        steering.map(|tool| tool.name.clone()).collect()
    }

    fn may_grant(&self, name: &str) -> bool {
        let overlaps = |allowed: &String| allows(allowed, name) || is_within(allowed, name);
        self.allow_lists.iter().all(|list| list.iter().any(overlaps))
    }

    fn source_of(&self, name: &str) -> Option<usize> {
        let sources = || self.shared.sources.iter();
        let by_name = sources().position(|mounted| is_within(name, mounted.source.name()));
        by_name.or_else(|| sources().position(|mounted| is_within(name, &mounted.path)))
    }

    /// Returns the tools that are known at this moment, without starting any source.
    pub fn now(&self) -> Catalog {
        self.catalog(self.shared.registry.borrow().clone())
    }

    fn catalog(&self, registry: Arc<Registry>) -> Catalog {
        Catalog::new(registry, self.allow_lists.clone(), self.withheld.clone(), self.may_steer)
    }

    /// Returns a catalog in which `name` can be looked up. Only the source that `name` is in is
    /// started, so that a slow or broken source delays no other.
    pub async fn with(&self, name: &str) -> Result<Catalog, CallError> {
        let granted = |index: &usize| self.may_grant(self.shared.sources[*index].source.name());
        let source = self.source_of(name).filter(granted);
        if let Some(index) = source {
            let loaded = self.load(index, Some(name)).await;
            loaded.map_err(|cause| CallError::new(CallErrorKind::Failed, cause.to_string()))?;
        }
        // A rule for `*` matches no tool so far. Only the sources' lists can show whether it is
        // misspelt or meant for their tools.
        if self.shared.registry.borrow().unmatched_wildcard.is_some() {
            self.complete().await;
        }
        let registry = self.shared.registry.borrow().clone();
        let group = source.map(|index| self.shared.sources[index].source.name());
        if let Some(problem) = registry.why_unusable(group) {
            return Err(CallError::new(CallErrorKind::Denied, problem));
        }
        Ok(self.catalog(registry))
    }

    /// Lists a source's tools, unless they are known and `wanted` is among them. A tool that was
    /// added a moment ago may not have been announced yet.
    async fn load(&self, index: usize, wanted: Option<&str>) -> Result<(), SourceError> {
        let mounted = &self.shared.sources[index];
        let is_satisfied = || {
            let is_loaded = mounted.state.lock().watcher.is_some();
            is_loaded && wanted.is_none_or(|name| self.now().knows(name))
        };
        if is_satisfied() {
            return Ok(());
        }
        let _loading = mounted.loading.lock().await;
        if is_satisfied() {
            return Ok(());
        }
        let unsuccessful = self.unsuccessful_listings.as_ref().map(|counters| &counters[index]);
        // The listing is counted in advance, because the script may cancel its request half-way.
        if unsuccessful
            .is_some_and(|count| count.fetch_add(1, Relaxed) >= MAX_UNSUCCESSFUL_LISTINGS)
        {
            return mounted.state.lock().failure.clone().map_or(Ok(()), Err);
        }
        let loaded = self.shared.load(index).await;
        if let Some(count) = unsuccessful.filter(|_| is_satisfied()) {
            count.fetch_sub(1, Relaxed);
        }
        loaded
    }

    /// Starts every granted source, and returns a catalog with the tools of those that are ready in
    /// time. Each source is waited for only once.
    pub async fn complete(&self) -> Catalog {
        let mut awaited = Vec::new();
        for (index, mounted) in self.granted_sources() {
            let tools = self.clone();
            let state = mounted.state.lock();
            let is_starting = state.was_waited_for && mounted.loading.try_lock().is_err();
            if state.watcher.is_none() && !is_starting {
                let loading = tokio::spawn(async move { tools.load(index, None).await });
                if !state.was_waited_for {
                    awaited.push(loading);
                }
            }
        }
        tokio::time::timeout(LISTING_TIMEOUT, join_all(awaited)).await.ok();
        for (_, mounted) in self.granted_sources() {
            mounted.state.lock().was_waited_for = true;
        }
        self.now()
    }

    fn granted_sources(&self) -> impl Iterator<Item = (usize, &MountedSource)> {
        self.shared
            .sources
            .iter()
            .enumerate()
            .filter(|(_, mounted)| self.may_grant(mounted.source.name()))
    }

    /// Returns the reason for each granted source that has no usable tools. Secrets in the text are
    /// not masked.
    pub fn problems(&self) -> Vec<String> {
        let registry = self.shared.registry.borrow().clone();
        let problem = |(_, mounted): (_, &MountedSource)| {
            if let Some(problem) = registry.why_unusable(Some(mounted.source.name())) {
                return Some(problem);
            }
            let state = mounted.state.lock();
            let starting = || format!("{} is still starting", mounted.source.name());
            state
                .watcher
                .is_none()
                .then(|| state.failure.as_ref().map_or_else(starting, SourceError::to_string))
        };
        self.granted_sources().filter_map(problem).collect()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Registry>> {
        self.shared.registry.subscribe()
    }

    pub async fn close(&self) {
        for mounted in &self.shared.sources {
            mounted.state.lock().watcher = None;
        }
        join_all(self.shared.sources.iter().map(|mounted| mounted.source.close())).await;
    }
}

impl Shared {
    /// Lists a source's tools, and starts to watch it for changes. The caller must hold the
    /// source's `loading` lock.
    async fn load(self: &Arc<Self>, index: usize) -> Result<(), SourceError> {
        let mounted = &self.sources[index];
        let loaded = self.refresh(index).await;
        let mut state = mounted.state.lock();
        state.failure = loaded.clone().err();
        if loaded.is_ok() && state.watcher.is_none() {
            let shared = Arc::downgrade(self);
            let source = mounted.source.clone();
            state.watcher = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                while let ((), Some(shared)) = (source.changed().await, shared.upgrade()) {
                    let _loading = shared.sources[index].loading.lock().await;
                    // On a failure the old list stays, and a call will report it.
                    shared.refresh(index).await.ok();
                }
            })));
        }
        loaded
    }

    async fn refresh(&self, index: usize) -> Result<(), SourceError> {
        let MountedSource { source, path, .. } = &self.sources[index];
        let tools = source.list().await?;
        self.registry
            .send_modify(|registry| Arc::make_mut(registry).fill_group(source.name(), path, tools));
        Ok(())
    }
}
