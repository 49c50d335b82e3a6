//! Making a commit without touching a worktree or a ref.

use std::io::Write;
use std::time::{Duration, Instant};

use super::{Git, SAME_TIME};
use crate::engine::Sha;
use crate::problem::{AboutFile, Problem, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Author {
    pub name: String,
    pub email: String,
    /// Seconds since 1970, and a zone.
    pub date: String,
}

/// Who git would name in a commit made at that instant, and the time.
#[derive(Clone)]
pub(super) struct Identity {
    asked: Instant,
    author: String,
    committer: String,
}

impl Git {
    pub fn signs(&self) -> bool {
        self.shared.signs
    }

    /// For commits that only keep work safe, which must not depend on a signer.
    pub fn unsigned(&self) -> Git {
        self.changed(|shared| shared.signs = false)
    }

    /// `tree` may be a commit, whose tree is then meant.
    pub async fn commit(&self, tree: &Sha, parents: &[&Sha], message: &str, author: Option<&Author>) -> Result<Sha> {
        let (tree, message) = (self.tree_of(tree).await?, format!("{}\n", message.replace('\0', "").trim_end()));
        let author = author.filter(|author| author.is_valid());
        if self.signs() {
            return self.commit_signed(&tree, parents, message, author).await;
        }
        // The tidy makes a commit for each ticket, and one running git can store them all.
        let Identity { author: own, committer, .. } = self.identity().await?;
        let author = author.map_or(own, |Author { name, email, date }| format!("{name} <{email}> {date}"));
        let mut text = format!("tree {tree}\n");
        for (index, parent) in parents.iter().enumerate() {
            text.extend((!parents[..index].contains(parent)).then(|| format!("parent {parent}\n")));
        }
        text += &format!("author {author}\ncommitter {committer}\n\n{message}");
        let git_dir = self.git_dir()?;
        let mut file = tempfile::NamedTempFile::with_prefix_in("implement-spec-", &git_dir).about(&git_dir)?;
        file.write_all(text.as_bytes()).about(file.path())?;
        let call = self.call(["hash-object", "-w", "-t", "commit", "--no-filters", "--stdin-paths"]);
        let path = [file.path().as_os_str().as_encoded_bytes(), b"\n"].concat();
        call.asking(path, "\n", Duration::MAX).sha().await
    }

    async fn commit_signed(
        &self,
        tree: &Sha,
        parents: &[&Sha],
        message: String,
        author: Option<&Author>,
    ) -> Result<Sha> {
        // `commit-tree` does not read `commit.gpgSign`.
        let mut call = self.call(["commit-tree", "-S", tree]).args(parents.iter().flat_map(|parent| ["-p", parent]));
        if let Some(Author { name, email, date }) = author {
            call = call.env("GIT_AUTHOR_NAME", name).env("GIT_AUTHOR_EMAIL", email);
            call = call.env("GIT_AUTHOR_DATE", format!("@{date}"));
        }
        call.input(message).slow().sha().await
    }

    async fn identity(&self) -> Result<Identity> {
        let mut identity = self.shared.identity.take().filter(|known| known.asked.elapsed() < SAME_TIME);
        if identity.is_none() {
            let (asked, listing) = (Instant::now(), self.call(["var", "-l"]).text().await?);
            let value = |name| listing.lines().rev().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
            let both = value("GIT_AUTHOR_IDENT=").zip(value("GIT_COMMITTER_IDENT="));
            identity = both.map(|(author, committer)| Identity { asked, author, committer });
        }
        self.shared.identity.set(identity.clone());
        identity.ok_or_else(|| Problem::new("git knows no identity").hint("set user.name and user.email"))
    }
}

impl Author {
    /// An agent can write any commit by hand.
    fn is_valid(&self) -> bool {
        let is_plain = |text: &String| !text.contains(['<', '>', '\n']);
        !self.name.trim().is_empty() && !self.date.is_empty() && is_plain(&self.name) && is_plain(&self.email)
    }
}
