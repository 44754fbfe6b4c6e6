//! Whose processes may link to this one over shared memory, and the text that says so.

use ringweir_engine::Credentials;

use super::forms::Form;

#[derive(Clone, Debug)]
pub(crate) enum Users {
    /// This process's own user, and these.
    Listed(Vec<u32>),
    Any,
}

impl Users {
    pub(crate) fn admits(&self, peer: &Credentials) -> bool {
        match self {
            Users::Listed(others) => peer.is_own_user() || others.contains(&peer.uid),
            Users::Any => true,
        }
    }

    pub(crate) fn has_others(&self) -> bool {
        !matches!(self, Users::Listed(others) if others.is_empty())
    }
}

pub(super) struct UserList;

impl Form<Users> for UserList {
    fn parse(&self, text: &str) -> Option<Users> {
        match &*text.to_ascii_lowercase() {
            "own" => Some(Users::Listed(Vec::new())),
            "any" => Some(Users::Any),
            list => {
                let numbers = list.split([',', ';']).map(|item| item.trim().parse().ok());
                numbers.collect::<Option<_>>().map(Users::Listed)
            }
        }
    }

    fn allows(&self, _: &Users) -> bool {
        true
    }

    fn show(&self, users: &Users) -> String {
        match users {
            Users::Any => "any".to_owned(),
            Users::Listed(others) if others.is_empty() => "own".to_owned(),
            Users::Listed(others) => others
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(","),
        }
    }

    fn allowed(&self) -> String {
        "own, any, or users' numbers such as 1000,1001".to_owned()
    }
}
