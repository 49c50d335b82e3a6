//! Where a remote's URL points.

use std::fmt::{self, Display};

const PUBLIC_HOSTS: [&str; 2] = ["github.com", "gitlab.com"];

/// Holds no user name or password, so it is safe to show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// With its port if that is the web server's.
    pub host: String,
    /// `owner/name`, or `group/subgroup/name`.
    pub path: String,
    over_ssh: bool,
}

impl Origin {
    /// `None` for a path on this machine.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, (authority, path)) = match url.trim().split_once("://") {
            Some((scheme, rest)) => (scheme, rest.split_once('/')?),
            // As for git, `host:path` is ssh unless a slash comes first.
            None => ("ssh", url.trim().split_once(':').filter(|(authority, _)| !authority.contains('/'))?),
        };
        let host = authority.rsplit('@').next()?.to_ascii_lowercase();
        let host = match scheme {
            "file" => return None,
            "https" => host.trim_end_matches(":443"),
            "http" => host.trim_end_matches(":80"),
            _ => without_port(&host),
        };
        let path = path.trim_matches('/');
        let path = path.strip_suffix(".git").unwrap_or(path);
        let host = public_host(host).unwrap_or(host);
        (!host.is_empty() && !path.is_empty()).then(|| Self {
            host: host.to_owned(),
            path: path.to_owned(),
            over_ssh: scheme.contains("ssh"),
        })
    }

    /// Each of `named` is a GitLab server's host or URL, or empty.
    pub fn is_gitlab(&self, named: &[String]) -> bool {
        let is_ours = |name: &String| {
            let authority = name.split_once("://").map_or(name.as_str(), |(_, rest)| rest).split('/').next();
            authority.is_some_and(|authority| without_port(authority).eq_ignore_ascii_case(without_port(&self.host)))
        };
        self.host.contains("gitlab") || named.iter().any(is_ours)
    }

    pub fn may_be_an_alias(&self) -> bool {
        self.over_ssh && public_host(&self.host).is_none()
    }

    /// A full name that ssh maps to an address or a bastion is still the web server's name, so it stays.
    pub fn behind_alias(&self, real_host: &str) -> Self {
        let private = if self.host.contains('.') { &self.host } else { real_host };
        Self { host: public_host(real_host).unwrap_or(private).to_owned(), ..self.clone() }
    }
}

impl Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.host, self.path)
    }
}

/// Also by the names that serve ssh on port 443.
fn public_host(host: &str) -> Option<&'static str> {
    let host = ["ssh.", "altssh.", "www."].iter().find_map(|prefix| host.strip_prefix(prefix)).unwrap_or(host);
    PUBLIC_HOSTS.into_iter().find(|public| *public == host)
}

fn without_port(authority: &str) -> &str {
    authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_url_gives_host_and_path() {
        for (url, expected) in [
            ("https://github.com/team/app", "github.com/team/app"),
            ("https://x-access-token:made-up@GitHub.com:443/team/app.git/\n", "github.com/team/app"),
            ("git@github.com:team/app.git", "github.com/team/app"),
            ("ssh://git@ssh.github.com:443/team/app.git", "github.com/team/app"),
            ("ssh://git@code.example.com:2222/group/sub/app.git", "code.example.com/group/sub/app"),
            ("https://code.example.com:8443/group/app.git", "code.example.com:8443/group/app"),
        ] {
            assert_eq!(Origin::parse(url).unwrap().to_string(), expected);
        }
        for path in ["/srv/app.git", "../app", "./a:b", "file:///srv/app.git", "file://localhost/srv/app", ""] {
            assert_eq!(Origin::parse(path), None, "{path}");
        }
    }

    #[test]
    fn gitlab_is_known_by_its_host_alone() {
        let is_gitlab = |url, named: &str| Origin::parse(url).unwrap().is_gitlab(&[named.to_owned()]);
        assert!(is_gitlab("git@gitlab.example.com:group/app.git", ""));
        assert!(is_gitlab("git@code.example.com:group/app.git", "https://Code.example.com:8443/"));
        assert!(is_gitlab("https://code.example.com:8443/group/app.git", "code.example.com"));
        assert!(!is_gitlab("https://gitlab-ci-token:x@github.com/gitlab/gitlab.git", "code.example.com"));
        assert!(!is_gitlab("https://code.example.com/group/app.git", ""));
    }

    #[test]
    fn an_alias_gives_way_to_the_real_host_but_a_full_name_stays() {
        let host = |alias, real| Origin::parse(&format!("git@{alias}:team/app")).unwrap().behind_alias(real).host;
        assert_eq!(host("work", "code.example.com"), "code.example.com");
        assert_eq!(host("github.com-work", "ssh.github.com"), "github.com");
        assert_eq!(host("code.example.com", "192.0.2.7"), "code.example.com");
    }
}
