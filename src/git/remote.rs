//! Talking to `origin`.

use std::path::Path;

use super::{Call, Git, parse_sha};
use crate::engine::Sha;
use crate::problem::{Problem, Result};

/// Why a fetch or a push failed, from what git printed.
#[derive(Debug, Clone, PartialEq)]
pub enum RemoteFailure {
    /// The network or the server; worth another try.
    Passing(Problem),
    /// Origin's ref has commits that the pushed one lacks.
    Behind(Problem),
    Protected(Problem),
    SignIn(Problem),
    Other(Problem),
}

impl RemoteFailure {
    fn of(problem: Problem) -> Self {
        let said = problem.message.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| said.contains(word));
        if says(&[
            "non-fast-forward",
            "fetch first",
            "stale info",
            "but expected",
            "reference already exists",
            "incorrect old value",
        ]) {
            Self::Behind(problem)
        } else if says(&["protected", "gh006", "gh013", "rule violation"]) {
            Self::Protected(problem)
        } else if says(&[
            "authentication failed",
            "could not read username",
            "could not read password",
            "permission denied",
            "permission to",
            "access denied",
            "error: 401",
            "error: 403",
        ]) {
            Self::SignIn(problem)
        } else if says(&[
            "could not resolve",
            "timed out",
            "connection re",
            "connection closed",
            "failed to connect",
            "couldn't connect",
            "unreachable",
            "early eof",
            "hung up",
            "error: 5",
            "error: 429",
            "http 5",
            "empty reply",
            "temporar",
        ]) {
            Self::Passing(problem)
        } else {
            Self::Other(problem)
        }
    }

    pub fn problem(self) -> Problem {
        let (Self::Passing(it) | Self::Behind(it) | Self::Protected(it) | Self::SignIn(it) | Self::Other(it)) = self;
        it
    }
}

/// Some of origin's refs.
#[derive(Debug, Default)]
pub struct Listing {
    pub default_branch: Option<String>,
    refs: Vec<(String, Sha)>,
}

impl Listing {
    pub fn refs(&self) -> impl Iterator<Item = (&str, &Sha)> {
        self.refs.iter().map(|(name, commit)| (name.as_str(), commit))
    }

    pub fn get(&self, name: &str) -> Option<&Sha> {
        self.refs.iter().find(|(found, _)| found == name).map(|(_, commit)| commit)
    }
}

impl Git {
    async fn remote(&self, call: Call<'_>) -> Result<String, RemoteFailure> {
        call.slow().text().await.map_err(RemoteFailure::of)
    }

    /// Asks origin for its default branch, and for the refs with these full names.
    pub async fn list_origin(&self, names: Vec<String>) -> Result<Listing, RemoteFailure> {
        let mut listing = Listing::default();
        for line in self.remote(self.call(["ls-remote", "--symref", "origin", "HEAD"]).args(names)).await?.lines() {
            match line.split_once('\t').map(|(value, name)| (value.strip_prefix("ref: refs/heads/"), value, name)) {
                Some((Some(branch), _, "HEAD")) => listing.default_branch = Some(branch.to_owned()),
                Some((None, value, name)) => {
                    listing.refs.extend(parse_sha(value).map(|commit| (name.to_owned(), commit)))
                }
                _ => {}
            }
        }
        Ok(listing)
    }

    /// Origin's default branch as this clone last heard it.
    pub async fn known_default_branch(&self) -> Result<Option<String>> {
        let name = self.call(["symbolic-ref", "-q", "refs/remotes/origin/HEAD"]).answer().await?;
        Ok(name.and_then(|name| name.strip_prefix("refs/remotes/origin/").map(str::to_owned)))
    }

    /// `deepen` also fetches the history that a shallow clone lacks.
    pub async fn fetch(&self, refspecs: &[String], deepen: bool) -> Result<(), RemoteFailure> {
        let call =
            self.call(["fetch", "-q", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"]);
        self.remote(call.args(deepen.then_some("--unshallow")).args(["origin"]).args(refspecs)).await.map(drop)
    }

    /// Copies a commit from another repository on this machine.
    pub async fn fetch_from(&self, repository: &Path, commit: &Sha) -> Result<()> {
        let call = self.call([
            "fetch",
            "-q",
            "--no-tags",
            "--no-recurse-submodules",
            "--no-write-fetch-head",
            "--update-shallow",
        ]);
        call.config(&["protocol.file.allow=always", "protocol.version=2"])
            .args([repository])
            .args([&**commit])
            .slow()
            .run()
            .await
    }

    /// Never forces.
    pub async fn push(&self, commit: &Sha, name: &str) -> Result<(), RemoteFailure> {
        self.push_with(&[], &format!("{commit}:{name}")).await
    }

    /// Moves, makes or deletes a ref of the driver's own, if origin has it at `from`. The user's pre-push hook is for
    /// finished work, and is not run.
    pub async fn swap_on_origin(&self, name: &str, from: Option<&Sha>, to: Option<&Sha>) -> Result<(), RemoteFailure> {
        let [from, to] = [from, to].map(|commit| commit.map_or("", |commit| commit));
        let options = ["--no-verify", "--no-signed", &format!("--force-with-lease={name}:{from}")];
        self.push_with(&options, &format!("{to}:{name}")).await
    }

    /// What git-lfs's own pre-push hook would do.
    pub async fn push_large_files(&self, commit: &Sha) -> Result<(), RemoteFailure> {
        self.remote(self.call(["lfs", "push", "origin", commit])).await.map(drop)
    }

    async fn push_with(&self, options: &[&str], refspec: &str) -> Result<(), RemoteFailure> {
        let call = self.call(["push", "-q", "--no-follow-tags", "--recurse-submodules=no"]).args(options);
        self.remote(call.args(["origin", refspec]).config(&["remote.origin.mirror=false"])).await.map(drop)
    }
}
