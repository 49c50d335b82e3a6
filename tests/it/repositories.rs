//! Repositories as people have them. Each gets a whole run in two slots, with a merge, a reset and a removal.

use std::path::Path;

use crate::removal::{side_by_side, worktrees};
use crate::support::need;
use crate::support::project::{BRANCH, Project};

#[track_caller]
fn runs_through(project: &Project, args: &[&str]) {
    let before = worktrees(project);
    project.script("any.implementer", "meet 01 02; usual");
    project.script("02.reviewer.1", "echo scribble >'größe 数.txt'; usual");
    project.run(args).exits(0).says("2 of 2 tickets landed");
    let mut subjects: Vec<_> = project.sh("git log -2 --format=%s").lines().map(str::to_owned).collect();
    subjects.sort();
    assert_eq!(subjects, ["feat(01): Part 01", "feat(02): Part 02"]);
    assert_eq!(project.sh("git branch --show-current; git status --porcelain -unormal"), BRANCH);
    assert!(project.tip_was_gated() && project.calls().iter().all(|call| call.role != "fixer"));
    assert!(project.sh("git log -p --glob='refs/implement-spec/*/salvage/*'").contains("scribble"));
    assert_eq!(worktrees(project), before);
}

/// Goes on in another checkout, which `make` puts at `../folder`.
fn moved_to(folder: &str, make: &str) -> Project {
    let mut project = Project::new(2);
    project.sh(&format!(
        "git commit -q --allow-empty -m second && git push -q origin HEAD:main && {make} && cp -R .agent ../{folder}"
    ));
    project.repo = project.root.join(folder);
    project
}

#[test]
fn from_a_subfolder_with_an_inherited_git_dir() {
    let mut project = side_by_side();
    project.write("docs/deep/readme", "x").sh("git add -A && git commit -qm docs && git init -q ../decoy");
    let (root, decoy) = (project.repo.clone(), project.root.join("decoy"));
    project.repo = root.join("docs/deep");
    let inherited =
        [("GIT_DIR", decoy.join(".git")), ("GIT_WORK_TREE", decoy.clone()), ("GIT_INDEX_FILE", decoy.join("index"))];
    project.env.extend(inherited.map(|(name, path)| (name.to_owned(), path.display().to_string())));
    project.run(&["--spec", "../../spec.md"]).exits(0);
    assert_eq!(project.sh("git for-each-ref; ls \"$GIT_WORK_TREE\""), "");
    project.env.retain(|(name, _)| !["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].contains(&name.as_str()));
    project.repo = root;
    assert!(project.subjects().len() == 3 && project.phase("02") == "merged" && worktrees(&project) == 1);
}

#[test]
fn a_linked_worktree() {
    let project = moved_to("linked", &format!("git switch -q main && git worktree add -q ../linked {BRANCH}"));
    runs_through(&project, &[]);
    assert_eq!(project.sh("git -C ../repo status -sb"), "## main");
}

#[test]
fn a_bare_repository_with_worktrees() {
    let make = format!(
        "git clone -q --bare ../origin.git ../bare.git && git -C ../bare.git worktree add -q -b {BRANCH} ../tree main"
    );
    runs_through(&moved_to("tree", &make), &[]);
}

#[test]
fn a_sparse_checkout() {
    let project = Project::new(2);
    project
        .write("big/file", "x")
        .sh("git add -A && git commit -qm big && git sparse-checkout set --sparse-index src tests");
    runs_through(project.gate_also("[ ! -e big ]"), &[]);
    assert_eq!(project.landed("big/file").as_deref(), Some("x"));
}

#[test]
fn a_shallow_clone_and_a_partial_one() {
    for option in ["--depth 1", "--filter=blob:none"] {
        let make = format!(
            "git -C ../origin.git config uploadpack.allowFilter true && git clone -q {option} \"file://$PWD/../origin.git\" ../clone && \
             git -C ../clone switch -qc {BRANCH} && echo more >>shared.txt && git commit -qam upstream && git push -q origin HEAD:main"
        );
        let project = moved_to("clone", &make);
        runs_through(&project, &[]);
        assert_eq!(project.read("shared.txt"), "base\nmore\n", "{option}");
    }
}

#[test]
fn reftable() {
    let can =
        Project::new(0).command("git").args(["init", "-q", "--ref-format=reftable", "../probe"]).output().unwrap();
    if need(if can.status.success() { "git" } else { "git 2.45" }).is_some() {
        runs_through(&Project::with_git_init(2, "repo", "--ref-format=reftable"), &[]);
    }
}

#[test]
fn sha256_in_a_path_with_spaces_and_other_letters_isolated_too() {
    let project = Project::with_git_init(2, "my répo [数]", "--object-format=sha256");
    runs_through(&project, &[]);
    project.ticket(3, "None", "").script("any.implementer", "usual").run(&["--isolate"]).exits(0);
    project.cli(&["promote"]).exits(0);
    project.cli(&["discard"]).exits(0);
    assert!(project.read("src/03.code") == "code 03\n" && worktrees(&project) == 1);
    assert_eq!(project.roles("01"), "test-writer implementer reviewer");
}

#[test]
fn settings_that_change_what_git_prints_or_does() {
    let project = Project::new(2);
    let settings = [
        "status.showUntrackedFiles no",
        "status.branch true",
        "core.quotePath true",
        "color.ui always",
        "merge.ff only",
        "merge.autoStash true",
        "rebase.autoStash true",
        "rebase.updateRefs true",
        "rerere.enabled true",
        "rerere.autoUpdate true",
        "diff.renames copies",
        "diff.noprefix true",
        "log.showSignature true",
        "clean.requireForce false",
        "branch.autoSetupMerge always",
    ];
    project.sh("git switch -q main && echo more >>shared.txt && git commit -qam upstream && git push -q origin main && git switch -q -");
    project.sh(&settings.map(|setting| format!("git config --global {setting}")).join(" && "));
    project.write("loose ü", "x").run(&[]).exits(3).says("loose ü");
    project.sh("rm loose*");
    runs_through(&project, &[]);
    assert_eq!(project.sh("git stash list; cat shared.txt"), "base\nmore");
}

#[test]
fn lfs_files_are_whole_in_every_slot() {
    let Some(lfs) = need("git-lfs") else { return };
    let project = Project::new(2);
    project.sh(&format!("mkdir -p \"$RIG/bin\" && ln -s '{}' \"$RIG/bin\"", lfs.display()));
    project.write("model.bin", "the whole content\n");
    project.sh("git lfs install && git lfs track '*.bin' && git add -A && git commit -qm lfs");
    runs_through(project.gate_also("grep -q 'the whole content' model.bin"), &[]);
    assert!(project.landed("model.bin").unwrap().starts_with("version https://git-lfs"));
}

fn sign_with(project: &Project, program: &Path) {
    let settings = ["commit.gpgSign true", "gpg.format ssh", "user.signingKey \"$HOME/key\""];
    project.sh(&settings.map(|setting| format!("git config {setting}")).join(" && "));
    project.sh(&format!("git config gpg.ssh.program '{}'", program.display()));
}

#[test]
fn the_drivers_commits_are_signed_and_keep_their_author() {
    let Some(keygen) = need("ssh-keygen") else { return };
    let project = Project::new(1);
    project.sh(&format!("'{}' -q -t ed25519 -N '' -f ~/key", keygen.display()));
    project
        .sh("echo \"dev@example.com $(cat ~/key.pub)\" >~/signers && git config gpg.ssh.allowedSignersFile ~/signers");
    sign_with(&project, &keygen);
    project.script("01.implementer", "export GIT_AUTHOR_NAME=Agent; usual").run(&[]).exits(0);
    assert_eq!(project.sh("git log -1 --format='%G? %an %cn %s'"), "G Agent Dev feat(01): Part 01");
}

#[test]
fn a_signer_or_hook_that_hangs_is_cut_off_and_named() {
    let (project, hang) = (Project::new(1), "#!/bin/sh\nexec sleep 1000\n");
    sign_with(project.executable(project.rig.join("signer"), hang), &project.rig.join("signer"));
    project.run(&["--timeout", "git=3s"]).exits(3).says("the signer fails");
    project.executable(".git/hooks/post-checkout", hang).sh("git config commit.gpgSign false");
    project.run(&["--timeout", "git=3s"]).exits(4).says("the post-checkout hook");
    assert!(project.calls().is_empty());
}

#[test]
fn a_checkout_hook_that_needs_what_prepare_installs_does_not_stop_a_slot() {
    let project = Project::new(2);
    project.write(".git/info/exclude", "tool\n").write("tool", "");
    project
        .executable(".git/hooks/post-checkout", "#!/bin/sh\ntest -e tool\n")
        .run(&["--prepare", "touch tool"])
        .exits(0);
}

#[test]
fn a_file_that_no_checkout_has_clean_is_refused_and_blamed_on_no_ticket() {
    let project = Project::new(2);
    project.write("win.bat", "a\r\n").write(".gitattributes", "*.bat text eol=crlf\n");
    project.sh("mv .gitattributes ..; touch -t 200001010000 win.bat; git add -A; mv ../.gitattributes .");
    // Git reads a file again only if it is as new as the index, or differs from it in time.
    project.executable(".git/hooks/post-checkout", "#!/bin/sh\n[ -d .git ] || touch -t 200101010000 win.bat\n");
    project.sh("git add .gitattributes; git commit -qm windows");
    project.run(&[]).exits(3).says("git finds changes in a fresh checkout: win.bat");
    assert_eq!(project.roles("02"), "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_stray_file_whose_name_is_not_utf8_is_put_away() {
    let project = Project::new(1);
    project.script("01.reviewer.1", r#"echo stray >"$(printf 'caf\351')"; usual"#).run(&[]).exits(0);
    assert!(project.salvaged("stray"));
}

#[test]
fn a_branch_named_ticket_is_refused_at_the_start() {
    let project = Project::new(1);
    project.sh("git branch ticket");
    project.run(&[]).exits(3).says("git branch -m ticket kept/ticket");
}

#[test]
fn git_answers_though_the_environment_tells_it_not_to_flush() {
    let mut project = Project::new(2);
    project.env.push(("GIT_FLUSH".into(), "0".into()));
    project.run(&[]).exits(0);
}
