//! The name of an application on a server.

use std::fmt;

use weir_plan::AppVersion;

/// Identifies an application. Its name is unique only within its tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AppId {
    pub tenant: String,
    pub name: String,
}

impl AppId {
    /// The application's consumer group.
    pub(super) fn group(&self) -> String {
        AppVersion::new(&self.tenant, 0, 0).group(&self.name)
    }

    /// The prefix of the names of the application's internal topics.
    pub(super) fn topic_prefix(&self) -> String {
        format!("{}.", self.group())
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.tenant, self.name)
    }
}
