//! Stopping statements, and many clients at once. `penstock-bench server` times the same.

use std::time::Duration;

use penstock_tests::server::soak;
use penstock_tests::server::stops::{self, ENDLESS_JOIN, PHASES, SETUP, WAYS};
use pgwire::messages::startup::SecretKey;

use crate::serve;

fn stop_each_phase_in_each_way(device: &str) {
    let served = serve(&[]);
    served.client().query(SETUP);
    for phase in PHASES {
        WAYS.into_iter().for_each(|way| _ = stops::stop(&served, device, phase, way));
    }
}

#[test]
fn each_way_stops_each_phase_on_the_cpu() {
    stop_each_phase_in_each_way("cpu");
}

#[test]
fn each_way_stops_each_phase_on_the_gpu() {
    stop_each_phase_in_each_way("gpu");
}

#[test]
fn a_cancel_request_needs_its_secret_and_a_running_statement() {
    let served = serve(&[]);
    let (mut client, mut watcher) = (served.client(), served.client());
    client.query(SETUP);
    client.query("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM generate_series(1, 1000000000000)");
    client.key.cancel();
    assert_eq!(client.query("MOVE 100000 c; FETCH c; CLOSE c"), [["100001"]]);

    let (id, mut forged) =
        (stops::start(&mut client, &mut watcher, ENDLESS_JOIN), client.key.clone());
    forged.secret = SecretKey::I32(!forged.secret.as_i32().unwrap());
    forged.cancel();
    assert_eq!(
        stops::statement_of(&mut watcher, client.key.id),
        Some((id, "Executing".to_owned()))
    );
    client.key.cancel();
    assert_eq!(client.answer().unwrap_err().code, "57014");
}

#[test]
fn sixty_four_clients_get_right_answers() {
    let counts = soak::run(&serve(&[]), 64, Duration::from_secs(5), || {});
    assert!(counts.iter().all(|(_, count)| *count > 0), "{counts:?}");
}
