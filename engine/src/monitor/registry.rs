//! The open connections, the running statements, and the nodes of the last ones to finish.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::log::{Event, Log};
use super::plan_cache::PlanCache;
use super::{Activity, Client};
use crate::Error;
use crate::profile::slow::SlowProfiles;

const KEPT_FINISHED: usize = 1000;

pub struct Monitor {
    pub log: Arc<Log>,
    pub plan_cache: PlanCache,
    pub slow_profiles: SlowProfiles,
    last_client_id: AtomicU32,
    clients: Mutex<BTreeMap<u32, Arc<Client>>>,
    statements: Mutex<Statements>,
}

#[derive(Default)]
struct Statements {
    running: BTreeMap<u64, Arc<Activity>>,
    finished: VecDeque<Arc<Activity>>,
}

impl Monitor {
    pub fn new(log: Arc<Log>) -> Monitor {
        let (clients, statements, plan_cache) = Default::default();
        let slow_profiles = SlowProfiles(log.default_folder.join("profiles"));
        Monitor { log, plan_cache, slow_profiles, last_client_id: 0.into(), clients, statements }
    }

    pub fn connect(&self, user: &str, address: Option<IpAddr>, database: &str) -> Arc<Client> {
        // The protocol and the log have 32 bits with a sign for it.
        let id = self.last_client_id.fetch_add(1, Relaxed) % i32::MAX as u32 + 1;
        let client = Arc::new(Client {
            id,
            user: user.to_owned(),
            address,
            connected_at: chrono::Utc::now(),
            database: database.to_owned().into(),
            ..Client::default()
        });
        self.clients.lock().insert(id, client.clone());
        if let Some(address) = address {
            let records =
                [(Event::CONNECT, &*address.to_string()), (Event::LOGIN, "Login Success")];
            self.log.write(&client.origin(), &records);
        }
        client
    }

    pub fn disconnect(&self, client: &Client) {
        self.clients.lock().remove(&client.id);
        client.claims.lock().clear();
        client.profiled.lock().take();
        if client.address.is_some() {
            self.log.write(&client.origin(), &[(Event::DISCONNECT, "Session ended")]);
        }
    }

    /// Stops its statements, and any that it goes on to send.
    pub fn end(&self, client: &Client, reason: Error) {
        client.ending.cancel_for(reason.clone());
        for activity in self.running_of(client) {
            activity.cancellation.cancel_for(reason.clone());
        }
    }

    /// Ends a dropped role's connections and forgets its statements, which a later role of the
    /// same name must not inherit.
    pub fn forget_role(&self, role: &str, reason: &Error) {
        for client in self.clients().iter().filter(|client| client.user == role) {
            client.has_lost_its_role.store(true, Relaxed);
            client.profiled.lock().take();
            self.end(client, reason.clone());
        }
        self.statements.lock().finished.retain(|activity| activity.client.user != role);
        self.plan_cache.forget_role(role);
        self.slow_profiles.forget_role(role);
    }

    pub fn start(&self, activity: &Arc<Activity>) {
        self.statements.lock().running.insert(activity.id, activity.clone());
        self.log_start(activity);
    }

    /// Any thread may call it. It returns once the first to do so has.
    pub fn finish(&self, activity: &Arc<Activity>) {
        activity.finished.get_or_init(|| {
            activity.bulletin.clock.stop();
            self.log_end(activity);
            let mut statements = self.statements.lock();
            statements.running.remove(&activity.id);
            if activity.nodes().is_some() && !activity.client.has_lost_its_role.load(Relaxed) {
                statements.finished.push_back(activity.clone());
            }
            let is_full = statements.finished.len() > KEPT_FINISHED;
            statements.finished.pop_front_if(|_| is_full);
        });
    }

    pub fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().values().cloned().collect()
    }

    /// Oldest first.
    pub fn running(&self) -> Vec<Arc<Activity>> {
        self.statements.lock().running.values().cloned().collect()
    }

    pub fn running_of(&self, client: &Client) -> Vec<Arc<Activity>> {
        self.running().into_iter().filter(|activity| activity.client.id == client.id).collect()
    }

    pub fn find_client(&self, id: u32) -> Option<Arc<Client>> {
        self.clients.lock().get(&id).cloned()
    }

    pub fn find_running(&self, id: u64) -> Option<Arc<Activity>> {
        self.statements.lock().running.get(&id).cloned()
    }

    /// The statements whose ids are wanted, running or finished, in the order of their ids.
    pub fn statements(&self, is_wanted: impl Fn(u64) -> bool) -> Vec<Arc<Activity>> {
        let Statements { running, finished } = &*self.statements.lock();
        let mut all: Vec<_> = finished
            .iter()
            .chain(running.values())
            .filter(|it| is_wanted(it.id))
            .cloned()
            .collect();
        all.sort_by_key(|activity| activity.id);
        all
    }
}
