//! Picks a snapshot by what a script seems to import.
//!
//! The choice affects only speed, since any sandbox can import anything. There is a fixed number of
//! snapshots, so that scripts cannot fill the cache with combinations.

use std::collections::HashSet;

use toolcell_core::SandboxSpec;
use toolcell_core::workspace::{Follow, PACKAGES_PATH, WORKSPACE_PATH};

/// What a snapshot has imported, besides the common parts of the standard library.
pub struct Preset {
    /// A script must import all of these packages to get the snapshot.
    packages: &'static [&'static str],
    pub modules: &'static [&'static str],
}

/// The first preset that fits is taken, so those that save the most time come first.
pub static PRESETS: [Preset; 15] = [
    Preset {
        packages: &["scipy", "pandas", "matplotlib"],
        modules: &["scipy.stats", "pandas", "matplotlib.pyplot"],
    },
    Preset { packages: &["scipy", "matplotlib"], modules: &["scipy.stats", "matplotlib.pyplot"] },
    Preset { packages: &["scipy", "pandas"], modules: &["scipy.stats", "pandas"] },
    // This module imports most of the others.
    Preset { packages: &["scipy"], modules: &["scipy.stats"] },
    Preset { packages: &["pandas", "matplotlib"], modules: &["pandas", "matplotlib.pyplot"] },
    Preset { packages: &["matplotlib"], modules: &["matplotlib.pyplot"] },
    Preset { packages: &["pandas"], modules: &["pandas"] },
    Preset { packages: &["sympy"], modules: &["sympy"] },
    Preset { packages: &["openpyxl"], modules: &["openpyxl"] },
    Preset { packages: &["pytest"], modules: &["pytest"] },
    Preset { packages: &["numpy"], modules: &["numpy", "numpy.random"] },
    Preset { packages: &["requests"], modules: &["requests"] },
    Preset { packages: &["bs4"], modules: &["bs4"] },
    Preset { packages: &["PIL"], modules: &["PIL.Image", "PIL.ImageDraw"] },
    Preset { packages: &[], modules: &[] },
];
/// The position of the preset that fits every script.
pub const PLAIN: usize = PRESETS.len() - 1;

/// The packages read variables that start like this while they are imported.
const VARIABLE_PREFIXES: [&str; 10] = [
    "MATPLOTLIB",
    "MPL",
    "MPMATH",
    "NPY",
    "NUMPY",
    "OPENPYXL",
    "PANDAS",
    "PILLOW",
    "SCIPY",
    "SYMPY",
];

impl Preset {
    pub fn name(&self) -> String {
        if self.packages.is_empty() { "Python".into() } else { self.packages.join("+") }
    }
}

/// Returns the position of the preset for a sandbox whose first script is `source`.
pub fn choose(source: &str, spec: &SandboxSpec) -> usize {
    let imported = imported_packages(source);
    let fits = |preset: &Preset| preset.packages.iter().all(|name| imported.contains(name));
    let position = PRESETS.iter().position(fits).filter(|position| *position != PLAIN);
    position.filter(|position| !could_differ(&PRESETS[*position], source, spec)).unwrap_or(PLAIN)
}

/// Whether importing a preset's packages in this sandbox could give something other than what the
/// snapshot has, because the user has brought their own copy or their own settings.
fn could_differ(preset: &Preset, source: &str, spec: &SandboxSpec) -> bool {
    let is_in_workspace =
        |name: &str| spec.workspace.stat(&format!("{WORKSPACE_PATH}/{name}"), Follow::No).is_ok();
    let is_setting = |name: &str| VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let is_bundled = |name: &String| crate::python::library::has_package(name);
    preset
        .packages
        .iter()
        .any(|name| is_in_workspace(name) || is_in_workspace(&format!("{name}.py")))
        || is_in_workspace("matplotlibrc")
        || spec.env.keys().any(|name| is_setting(name))
        || spec.env.get("PYTHONPATH").is_some_and(|path| path != PACKAGES_PATH)
        || spec.workspace.grant().packages.iter().any(|own| own.names.iter().any(is_bundled))
        || (source.contains("environ") && source.split(['"', '\'']).any(is_setting))
}

/// Returns the top-level names in what look like import statements. It does not parse the script.
fn imported_packages(source: &str) -> HashSet<&str> {
    let statements = source.split(['\n', ';', ':']).map(str::trim_start);
    let lists = statements.filter_map(|statement| {
        let from = statement.strip_prefix("from ").and_then(|rest| rest.split_whitespace().next());
        from.or(statement.strip_prefix("import "))
    });
    let modules = lists.flat_map(|list| list.split(','));
    modules.filter_map(|module| module.trim().split(['.', ' ', '#']).next()).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use toolcell_core::workspace::Grant;
    use toolcell_core::{Files, Limits, Workspace};

    use super::*;

    fn spec() -> SandboxSpec {
        SandboxSpec::new(Limits::default(), Arc::new(Workspace::new(Grant::default(), 1 << 20)))
    }

    #[test]
    fn the_imports_decide() {
        for (source, name) in [
            ("print('import pandas')\n# import numpy", "Python"),
            ("import json, numpy as np\r\n", "numpy"),
            ("import numpy; from pandas.api import types", "pandas"),
            (
                "try: import matplotlib.pyplot as plt\ndef f():\n\timport pandas",
                "pandas+matplotlib",
            ),
            ("from tools import numpy, pandas\nfrom .pandas import x", "Python"),
        ] {
            assert_eq!(PRESETS[choose(source, &spec())].name(), name, "{source}");
        }
    }

    #[test]
    fn a_users_own_copy_or_setting_gets_a_real_import() {
        let with_copy = spec();
        with_copy.workspace.write("/workspace/sympy/__init__.py", b"").unwrap();
        assert_eq!(choose("import sympy", &with_copy), PLAIN);

        let mut with_variable = spec();
        with_variable.env.insert("MPLBACKEND".into(), "svg".into());
        assert_eq!(choose("import matplotlib", &with_variable), PLAIN);
        assert_eq!(choose("os.environ['SYMPY_USE_CACHE'] = 'no'\nimport sympy", &spec()), PLAIN);
    }
}
