//! Which proxy, if any, leads to a server. The rules are those of Go's `net/http`, and so of kubectl.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use http::Uri;
use ipnet::IpNet;

/// The proxy that the environment names for `server`.
pub fn from_environment(server: &Uri) -> anyhow::Result<Option<Uri>> {
    choose(server, |name| std::env::var(name).ok())
}

fn choose(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Uri>> {
    let setting =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty());
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(proxy) = setting(name) else { return Ok(None) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let target = Target { address: address(&host), host, port: server.port_u16().unwrap_or(usual_port) };
    if target.is_loopback() || setting("NO_PROXY").is_some_and(|list| list.split(',').any(|it| target.matches(it))) {
        return Ok(None);
    }
    parse(&if proxy.contains("://") { proxy } else { format!("http://{proxy}") }).context(name).map(Some)
}

/// An error does not quote the URL, which may have a password.
pub fn parse(url: &str) -> anyhow::Result<Uri> {
    let url: Uri = url.parse().context("not a URL")?;
    let is_known = matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    ensure!(is_known, "a proxy's URL starts with http://, https:// or socks5://");
    Ok(url)
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse().ok().map(|address: IpAddr| address.to_canonical())
}

struct Target {
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

impl Target {
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.address.is_some_and(|address| address.is_loopback())
    }

    /// Whether one entry of `NO_PROXY` names it. An entry that makes no sense names nothing.
    fn matches(&self, entry: &str) -> bool {
        let entry = entry.trim().to_lowercase();
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self.address.is_some_and(|address| network.contains(&address));
        }
        // The colons of a bare IPv6 address introduce no port.
        let host = match entry.rsplit_once(':').filter(|_| address(&entry).is_none()) {
            Some((host, port)) if port.is_empty() || port.parse() == Ok(self.port) => host.trim_matches(['[', ']']),
            Some(_) => return false,
            None => &entry,
        };
        if self.address.is_some() || address(host).is_some() {
            return self.address == address(host);
        }
        match host.strip_prefix("*.").or(host.strip_prefix('.')) {
            Some(parent) => self.host.ends_with(&format!(".{parent}")),
            None => !host.is_empty() && (self.host == host || self.host.ends_with(&format!(".{host}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        choose(&server.parse().unwrap(), variable).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, list, is_direct) in [
            ("api.corp.test", "corp.test", true),
            ("corp.test", "corp.test", true),
            ("notcorp.test", "corp.test", false),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test", true),
            ("corp.test", ".corp.test,*.corp.test", false),
            ("API.corp.test", " other.test , ,Corp.Test,", true),
            ("corp.test:6443", "corp.test:6443", true),
            ("corp.test:6443", "corp.test:443", false),
            ("corp.test", "corp.test:443", true),
            ("corp.test", "other.test,*", true),
            ("corp.test", ",:443,10.0.0.0/8,not a host", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("11.1.2.3", "10.0.0.0/8,2.3", false),
            ("10.1.2.3:6443", "10.1.2.3", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "10.1.2.3:443", false),
            ("[fd00::1]:6443", "fd00::/8", true),
            ("[fd00::1]:6443", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]:6443", "[fd00::1]:443", false),
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
        ] {
            let proxy = chosen(&format!("https://{server}"), &[("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", list)]);
            assert_eq!(proxy.is_none(), is_direct, "{server} with {list:?}");
        }
    }

    #[test]
    fn the_variable_follows_the_scheme_and_upper_case_comes_first() {
        let variables =
            [("HTTPS_PROXY", "socks5://a"), ("https_proxy", "b"), ("HTTP_PROXY", ""), ("http_proxy", "c:1")];
        assert_eq!(chosen("https://corp.test", &variables).unwrap(), "socks5://a/");
        assert_eq!(chosen("http://corp.test", &variables).unwrap(), "http://c:1/");
        assert_eq!(chosen("https://corp.test", &variables[2..]), None);
    }
}
