//! What a server needs of a database: logins, and a way to stop.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{Connection, Database};
use crate::access::{self, Authority, Right};
use crate::monitor::log::{Event, Origin, TIME_FORMAT};
use crate::sql::statements::roles;
use crate::{Error, Result};

/// Names come from clients that have proved nothing yet.
const MAX_LOGGED_NAME_CHARS: usize = 100;

/// What a client asks for when it connects.
#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub address: IpAddr,
    pub database: Option<String>,
    /// As `SET` takes them.
    pub settings: Vec<(String, String)>,
}

impl Database {
    /// What a role's password is checked against, in the form of RFC 5803. `None` if the role is
    /// unknown, has no password or may not log in.
    pub fn password_verifier(&self, user: &str) -> Option<String> {
        let snapshot = self.shared().tables.store().snapshot();
        let verifier = access::verifier(&snapshot, user).map(str::to_owned);
        verifier.filter(|_| access::has_attribute(&snapshot, user, Right::Login))
    }

    pub fn set_password(&self, user: &str, password: &str) -> Result<()> {
        let change = roles::password_change(user, roles::verifier(password)?);
        let changes = access::requirement(user).into_iter().chain([change]);
        Ok(self.shared().tables.store().commit(changes.collect()).map(drop)?)
    }

    /// A connection with the rights of a role. The caller must have checked its password.
    pub fn log_in(&self, login: Login) -> Result<Connection> {
        let snapshot = self.shared().tables.store().snapshot();
        let connection = match access::has_attribute(&snapshot, &login.user, Right::Login) {
            true => Connection::log_in(self.open.clone(), &login),
            false => Err(Authority::new(&login.user, &snapshot).denial("has no LOGIN".to_owned())),
        };
        connection.inspect_err(|error| self.refuse_login(&login, &error.to_string()))
    }

    /// Leaves a warning in the log.
    pub fn refuse_login(&self, login: &Login, reason: &str) {
        let cut = |name: &str| name.chars().take(MAX_LOGGED_NAME_CHARS).collect();
        let (user, database) =
            (cut(&login.user), cut(login.database.as_deref().unwrap_or_default()));
        let message = format!("Login Failed from {}: {reason:.500}", login.address);
        let origin = Origin { user, database, ..Origin::default() };
        self.shared().monitor.log.write(&origin, &[(Event::FAILED_LOGIN, &message)]);
    }

    /// From here on, the log and the status reports name this address.
    pub fn start_serving(&self, address: SocketAddr) {
        let (log, now) = (&self.shared().monitor.log, chrono::Utc::now().format(TIME_FORMAT));
        let flags: String =
            self.settings().iter().map(|(name, value)| format!("\n{name}, {value};")).collect();
        log.serve_at(address);
        log.write(
            &Origin::default(),
            &[
                (
                    Event::SERVER_START,
                    &format!("Server Start Time - {now}, Penstock ver{{{}}}", crate::VERSION),
                ),
                (Event::FLAGS, &format!("Flags configuration:{flags}")),
                (Event::FORMAT_VERSION, &penstock_storage::FORMAT_VERSION.to_string()),
            ],
        );
    }

    /// Waits for a call of `SHUTDOWN_SERVER`. Gives the time for which running statements may go on,
    /// and the id of the connection that called.
    pub async fn shutdown_requested(&self) -> (Duration, u32) {
        let mut requests = self.shared().shutdown.subscribe();
        let grace = requests.wait_for(Option::is_some).await.ok().and_then(|grace| *grace);
        grace.unwrap_or_default()
    }

    pub fn running_statements(&self) -> usize {
        self.shared().monitor.running().len()
    }

    /// Each fails with [`Error::ShuttingDown`].
    pub fn stop_statements(&self) {
        for activity in self.shared().monitor.running() {
            activity.cancellation.cancel_for(Error::ShuttingDown);
        }
    }
}
