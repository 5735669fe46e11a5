//! Writes the hints for a script that tried to use something that WASI lacks.
//!
//! A model cannot change the backend, so its part says only what the script can do instead.

use toolcell_core::Hint;
use toolcell_protocol::Exception;

const NATIVE: &str = "--backend local or --backend docker";
/// The built-in packages that a model is told of, by the names that a script imports.
const PACKAGES: &str = "numpy, pandas, scipy, matplotlib, PIL, sympy, openpyxl, bs4, dateutil, tabulate, yaml and pytest";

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
    pub fn hint(self) -> Hint {
        match self {
            Self::Processes => Hint::new(
                "Do the work in Python, with pathlib, shutil or re, or call a tool. This sandbox \
                 cannot start processes.",
                format!("Scripts can start processes with {NATIVE}."),
            ),
            Self::Network => Hint::new(
                "Call a tool, such as http_request if you have it. This sandbox has no sockets.",
                format!("--allow-host grants http_request, and {NATIVE} takes --network."),
            ),
            Self::Threads => Hint::new(
                "Give each thread or process all of its input before waiting for it, or use a \
                 pool's map or asyncio.gather. Here each one starts when the script waits, and then \
                 runs to its end.",
                format!("Threads and processes run side by side with {NATIVE}."),
            ),
            Self::TimeZone => Hint::new(
                "Add the zone's offset to UTC yourself. JavaScript ignores TZ here.",
                "Python follows TZ on every backend.",
            ),
        }
    }
}

/// Returns a hint if a Python exception is likely to come from a limit of this backend.
pub fn for_exception(exception: &Exception) -> Option<Hint> {
    let message = exception.message.as_str();
    let natively = |what: &str| format!("{what} with {NATIVE}.");
    match exception.kind.as_str() {
        "ImportError" if message.starts_with("Unable to find a usable engine") => Some(Hint::new(
            "Use CSV, Excel or pickle files. This sandbox lacks pyarrow, which pandas needs for \
             Parquet.",
            natively("--with pyarrow adds it"),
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
                    Hint::new(
                        format!(
                            "Check the name, or do without it. This sandbox lacks parts of `{module}`."
                        ),
                        natively("Scripts have all of the standard library"),
                    )
                })
        }
        "OverflowError" | "ValueError" if is_about_a_size(message) => Some(Hint::new(
            "Keep sizes and counts below 2**31, and pass sys.maxsize or None for no limit. They \
             have 32 bits here.",
            natively("Sizes have 64 bits"),
        )),
        "DatabaseError" if message.contains("not a database") => Some(Hint::new(
            "If the database is in WAL mode, read an export of it. SQLite cannot open that mode here.",
            natively("SQLite has WAL mode"),
        )),
        _ => None,
    }
}

fn is_about_a_size(message: &str) -> bool {
    ["index-sized", "C ssize_t", "x <= sys.maxsize", "maximum possible size", "allowed dimension"]
        .iter()
        .any(|words| message.contains(words))
}

fn for_missing_module(module: &str) -> Hint {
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
    Hint::new(
        format!(
            "Use {instead} in place of '{module}'. This sandbox has nearly the whole standard \
             library, and {PACKAGES}."
        ),
        format!("--with NAME adds a pure-Python package, or any package with {NATIVE}."),
    )
}
