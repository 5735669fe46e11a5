//! Writes the hints for a script that tried to use something that WASI lacks.
//!
//! A model reads them and cannot change the backend, so each says first what the script can do.

use toolcell_protocol::Exception;

const NATIVE: &str = "--backend local or --backend docker";
const PACKAGES: &str = "numpy, pandas, scipy, matplotlib, PIL, sympy, openpyxl, bs4, yaml, dateutil, \
                        tabulate and pytest";

/// A feature that a script tried to use, and that this backend lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingFeature {
    Processes,
    Network,
    Threads,
    /// Only the JavaScript guest lacks this one.
    TimeZone,
}

impl MissingFeature {
    /// Parses the name by which the guest reports a feature.
    pub fn named(feature: &str) -> Option<Self> {
        Some(match feature {
            "processes" => Self::Processes,
            "network" => Self::Network,
            "threads" => Self::Threads,
            _ => return None,
        })
    }

    /// Returns what the script can do without the feature, and where the feature is to be had.
    pub fn hint(self) -> String {
        match self {
            Self::Processes => format!(
                "Do the work in Python, with pathlib, shutil or re, or call a tool. The wasi \
                 backend cannot start processes; {NATIVE} can."
            ),
            Self::Network => format!(
                "Call a tool, such as http_request if you have it. The wasi backend has no \
                 sockets; --allow-host grants that tool, and {NATIVE} takes --network."
            ),
            Self::Threads => format!(
                "Give each thread or process all of its input before waiting for it, or use a \
                 pool's map or asyncio.gather. On the wasi backend each one starts when the script \
                 waits, and then runs to its end; {NATIVE} runs them side by side."
            ),
            Self::TimeZone => format!(
                "Add the zone's offset to UTC yourself. JavaScript on the wasi backend ignores TZ; \
                 {NATIVE} follows it."
            ),
        }
    }
}

/// Returns a hint if a Python exception is likely to come from a limit of this backend.
pub fn for_exception(exception: &Exception) -> Option<String> {
    let message = exception.message.as_str();
    match exception.kind.as_str() {
        "ImportError" if message.starts_with("Unable to find a usable engine") => Some(format!(
            "Use CSV, Excel or pickle files. The wasi backend lacks pyarrow, which pandas needs \
             for Parquet; {NATIVE} can have it."
        )),
        "ModuleNotFoundError" | "ImportError" => {
            let module = message.strip_prefix("No module named '")?.split(['\'', '.']).next()?;
            Some(for_missing_module(module))
        }
        "AttributeError" => {
            let module = message.strip_prefix("module '")?.split('\'').next()?;
            ["os", "signal", "socket", "select", "time", "shutil", "hashlib", "ctypes"]
                .contains(&module)
                .then(|| {
                    format!(
                        "Check the name, or do without it. The wasi backend lacks parts of \
                         `{module}`; {NATIVE} has all of it."
                    )
                })
        }
        "OverflowError" | "ValueError" if is_about_a_size(message) => Some(format!(
            "Keep sizes and counts below 2**31, and pass sys.maxsize or None for no limit. On the \
             wasi backend they have 32 bits; {NATIVE} has 64."
        )),
        "DatabaseError" if message.contains("not a database") => Some(format!(
            "If the database is in WAL mode, read an export of it. SQLite on the wasi backend \
             cannot open that mode; {NATIVE} can."
        )),
        _ => None,
    }
}

fn is_about_a_size(message: &str) -> bool {
    ["index-sized", "C ssize_t", "x <= sys.maxsize", "maximum possible size", "allowed dimension"]
        .iter()
        .any(|words| message.contains(words))
}

fn for_missing_module(module: &str) -> String {
    let instead = match module {
        "sklearn" | "statsmodels" => "scipy and numpy",
        "seaborn" | "plotly" | "bokeh" | "altair" => "matplotlib",
        "polars" | "pyarrow" | "duckdb" => "pandas or sqlite3",
        "cv2" | "skimage" | "imageio" => "PIL and numpy",
        "lxml" | "html5lib" => "xml.etree, or bs4 with html.parser,",
        "xlrd" | "xlsxwriter" => "openpyxl",
        "pytz" => "zoneinfo",
        "ssl" | "httpx" | "aiohttp" => "a tool, such as http_request if you have it,",
        _ => "another module",
    };
    format!(
        "Use {instead} in place of '{module}'. The wasi backend has the workspace's modules, \
         nearly the whole standard library, and {PACKAGES}. The user can add a pure-Python wheel \
         with --package, or any package with {NATIVE}."
    )
}
