//! Tests what a rewrite, a preview and an undo do to modes, owners and extended attributes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{mode, run, runs, set_mode, with_files};
use crate::support::assert_has;

#[test]
fn a_rewritten_file_keeps_its_mode_and_attributes() {
    let folder = with_files(&[("run.sh", "a\n"), ("private", "a\n"), ("tagged", "a\n")]);
    set_mode(&folder, "work/run.sh", 0o755);
    set_mode(&folder, "work/private", 0o600);
    let flags = rustix::fs::XattrFlags::empty();
    rustix::fs::setxattr(folder.path("work/tagged"), "user.colour", b"red", flags).unwrap();
    let scripts = [
        "import fileinput\nfor line in fileinput.input(['run.sh', 'private'], inplace=True): print('b')",
        "import os, shutil\nfor name in 'run.sh', 'private':
    open('/tmp/new', 'w').write('c'); shutil.copymode(name, '/tmp/new'); shutil.move('/tmp/new', name)",
        "import os, shutil, tempfile\nfor name in 'run.sh', 'private':
    new = tempfile.mkstemp(dir='.')[1]; shutil.copystat(name, new); os.replace(new, name)",
    ];
    for code in scripts {
        run(&folder, "--write", code);
        assert_eq!(
            [mode(&folder, "work/run.sh"), mode(&folder, "work/private")],
            [0o755, 0o600],
            "{code}"
        );
    }
    let colour = || {
        let mut colour = [0; 3];
        rustix::fs::getxattr(folder.path("work/tagged"), "user.colour", &mut colour).unwrap();
        colour
    };
    run(&folder, "--write", "from host_tools import write_file; write_file('tagged', 'b')");
    assert_eq!(&colour(), b"red");
    runs(&folder, "undo last");
    assert_eq!(&colour(), b"red");
    run(&folder, "--write", "import os; os.remove('tagged')");
    runs(&folder, "undo last");
    assert_eq!(&colour(), b"red");
}

#[test]
fn a_compiled_program_that_replaces_a_file_keeps_its_mode() {
    let folder = with_files(&[("private", "a\n")]);
    set_mode(&folder, "work/private", 0o600);
    folder.write("replace.wasm", wat::parse_str(include_str!("../scripts/replace.wat")).unwrap());
    assert_eq!(folder.run(&["run", "replace.wasm", "--workspace=work", "--write"]).code, 0);
    assert_eq!((&*folder.read("work/private"), mode(&folder, "work/private")), ("", 0o600));
}

#[test]
fn a_change_of_mode_alone_is_previewed_applied_and_undone() {
    let folder = with_files(&[("run.sh", "a\n"), ("team/a", "")]);
    set_mode(&folder, "work/run.sh", 0o444);
    set_mode(&folder, "work/team", 0o2755);
    let modes = || [mode(&folder, "work/run.sh"), mode(&folder, "work/team")];
    let code = "import os; os.chmod('run.sh', 0o755); os.chmod('team', 0o700)";

    run(&folder, "--dry-run", code);
    assert_has(&runs(&folder, "diff last").stdout, "new mode 100755");
    assert_eq!(modes(), [0o444, 0o2755]);
    assert_eq!((runs(&folder, "apply last").code, modes()), (0, [0o755, 0o2700]));
    assert_eq!((runs(&folder, "undo last").code, modes()), (0, [0o444, 0o2755]));

    run(&folder, "--write", code);
    assert_eq!(modes(), [0o755, 0o2700]);
    assert_eq!((runs(&folder, "undo last").code, modes()), (0, [0o444, 0o2755]));
    assert_eq!(folder.read("work/run.sh"), "a\n");
}

#[test]
fn undo_restores_the_whole_mode_and_the_owner_of_folders_and_links() {
    let folder = with_files(&[("drop/a", ""), ("team/a", "")]);
    set_mode(&folder, "work/drop", 0o1777);
    set_mode(&folder, "work/team", 0o2775);
    std::os::unix::fs::symlink("drop", folder.path("work/link")).unwrap();
    let owners = || {
        ["work/team", "work/link"]
            .map(|name| fs::symlink_metadata(folder.path(name)).unwrap().uid())
    };
    for name in ["work/team", "work/link"] {
        // Only root can give files away. For any other user, the files keep their owner throughout.
        std::os::unix::fs::lchown(folder.path(name), Some(61234), None).ok();
    }
    let before = owners();
    run(
        &folder,
        "--write",
        "import os, shutil; shutil.rmtree('drop'); shutil.rmtree('team'); os.remove('link')",
    );
    assert_eq!(runs(&folder, "undo last").code, 0);
    assert_eq!([mode(&folder, "work/drop"), mode(&folder, "work/team")], [0o1777, 0o2775]);
    assert_eq!(owners(), before);
}
