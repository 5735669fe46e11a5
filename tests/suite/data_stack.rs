//! Tests numpy, pandas and the other packages of the `wasi` backend, and the snapshots that hold them.

use std::collections::BTreeSet;
use std::fs;

use toolcell::{Limit, Limits, Script, Status};

use crate::support::{TestFolder, assert_has, cell, finish, repository};

/// Runs a script of `scripts/data_stack`, beside which is what it prints on native Python.
fn assert_prints_as_natively(name: &str) {
    let script = repository().join("tests/suite/scripts/data_stack").join(name);
    let folder = TestFolder::new();
    let ran = finish(folder.toolcell(&["run", "--json"]).arg(script.with_extension("py")));
    let result = ran.json();
    let expected = fs::read_to_string(script.with_extension("txt")).unwrap();
    assert_eq!(result["output"], expected, "{result:#}");
    assert_eq!((&result["stderr"], &result["hint"]), (&"".into(), &serde_json::Value::Null));
}

#[test]
fn numpy_gives_native_answers() {
    assert_prints_as_natively("arrays");
}

#[test]
fn pandas_gives_native_answers() {
    assert_prints_as_natively("tables");
}

#[test]
fn arithmetic_on_positions_does_not_wrap() {
    assert_prints_as_natively("positions");
}

#[test]
fn scipy_gives_native_answers() {
    assert_prints_as_natively("science");
}

#[test]
fn matplotlib_draws_charts() {
    assert_prints_as_natively("charts");
}

#[test]
fn pillow_reads_and_writes_images() {
    assert_prints_as_natively("images");
}

#[test]
fn the_pure_packages_give_native_answers() {
    assert_prints_as_natively("pure_packages");
}

#[tokio::test]
async fn an_import_that_was_not_foreseen_works() {
    let cell = cell().single_run(false).build().unwrap();
    let hidden = "import sys; print('pandas' in sys.modules, __import__('pan' + 'das').Series([1, 2]).sum())";
    assert_eq!(cell.run(hidden).await.unwrap().output, "False 3\n");

    let in_session = async |code| cell.run(Script::new(code).session("one")).await.unwrap().output;
    assert_eq!(in_session("prices = [350, 425]").await, "");
    assert_eq!(in_session("import numpy; print(numpy.sum(prices))").await, "775\n");
    let chart = "import matplotlib.pyplot as plt, os; plt.plot(prices); plt.savefig('a.png'); print(os.listdir())";
    assert_eq!(in_session(chart).await, "['a.png']\n");
}

#[tokio::test]
async fn each_run_gets_its_own_random_numbers() {
    let cell = cell().single_run(false).build().unwrap();
    for code in [
        "import numpy; print(numpy.random.rand(), numpy.random.default_rng().random())",
        "import pandas, random; print(pandas.Series(range(10**5)).sample(4).sum(), random.random())",
        "from scipy import stats; print(stats.norm.rvs(), stats.Normal().sample())",
        "import sympy.core.random as r, tempfile; print(r.random(), tempfile.mktemp())",
    ] {
        let mut drawn = BTreeSet::new();
        for _ in 0..2 {
            drawn.extend(cell.run(code).await.unwrap().output.split_whitespace().map(String::from));
        }
        assert_eq!(drawn.len(), 4, "{code}: {drawn:?}");
    }
}

#[tokio::test]
async fn what_one_run_does_to_a_package_does_not_reach_the_next() {
    let cell = cell().single_run(false).build().unwrap();
    let code =
        "import numpy; print(numpy.pi > 3, hasattr(numpy, 'note')); numpy.pi = numpy.note = 0";
    for _ in 0..3 {
        assert_eq!(cell.run(code).await.unwrap().output, "True False\n");
    }
    let result = cell.run("import numpy; open(numpy.__file__, 'a')").await.unwrap();
    assert_has(&result.stderr, "PermissionError");
}

#[test]
fn the_workspaces_own_copy_of_a_package_wins() {
    let folder = TestFolder::new();
    folder.write("work/sympy/__init__.py", "mine = True");
    folder.write("work/yaml/__init__.py", "mine = True");
    let code = "import sympy, yaml; print(sympy.mine, yaml.mine)";
    assert_eq!(folder.run(&["run", "--workspace=work", "-c", code]).stdout, "True True\n");
}

#[tokio::test]
async fn a_limit_of_a_package_comes_with_a_hint() {
    let cell = cell().single_run(false).build().unwrap();
    for (code, words) in [
        ("import pandas; pandas.DataFrame().to_parquet('/tmp/a')", "Use CSV"),
        ("import numpy; numpy.zeros(2**29)", "below 2**31"),
    ] {
        assert_has(&cell.run(code).await.unwrap().hint.unwrap(), words);
    }
}

#[tokio::test]
async fn a_sample_can_be_drawn_from_more_than_32_bits() {
    let code = "import numpy; print(numpy.random.default_rng(0).choice(10**10, 3, replace=False))";
    assert_eq!(
        cell().build().unwrap().run(code).await.unwrap().output,
        "[2697867137  409735239 6369616871]\n"
    );
}

#[tokio::test]
async fn compiled_code_is_held_to_the_limits() {
    let limits = Limits::default().cpu_time(std::time::Duration::from_secs(2));
    let cell = cell().limits(limits).build().unwrap();
    for (code, limit) in [
        ("import numpy; numpy.ones(1 << 27)", Limit::Memory),
        ("import numpy; a = numpy.ones((4000, 4000)); a @ a", Limit::Cpu),
    ] {
        let result = cell.run(code).await.unwrap();
        assert_ne!(result.status, Status::Success);
        assert_eq!(result.limit, Some(limit), "{code}");
    }
}

#[test]
fn the_committed_guests_stay_small() {
    let files = ["python", "javascript"]
        .map(|guest| repository().join("guest-sdk").join(guest).join("dist"));
    let files = files.iter().flat_map(|dist| fs::read_dir(dist).unwrap());
    let sizes = Vec::from_iter(files.map(|entry| entry.unwrap().metadata().unwrap().len()));
    assert!(sizes.iter().all(|size| *size < 25_000_000), "{sizes:?}");
    assert!(sizes.iter().sum::<u64>() < 60_000_000, "{sizes:?}");
}
