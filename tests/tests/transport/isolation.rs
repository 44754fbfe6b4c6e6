//! Consumers that stall and subscribers that die hold up nobody else.

use std::time::Duration;

use ringweir::ErrorKind;
use ringweir_tests::{End, Pair, Pollable, SEGMENT, listen_address, on_each_driver};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_new_channel_and_a_new_link_flow_beside_consumers_that_hold_all_they_can() {
    on_each_driver(|config| {
        let mut pair = Pair::connected(config.arena_bytes(8 << 20));
        let stalled = Vec::from_iter((0..30).map(|number| pair.channels(&[&number.to_string()])));
        for (partition, _) in &stalled {
            pair.fill(partition, SEGMENT);
        }

        let old_link = (pair.client_link, pair.server_link);
        let address = pair.server.core.listen_on(&listen_address()).unwrap();
        let link = pair.client.core.connect(address).unwrap();
        let new_link = (link, pair.wait_for(|pair| pair.server.take_accepted()));

        for link in [old_link, new_link] {
            (pair.client_link, pair.server_link) = link;
            let (partition, mut gate) = pair.channels(&["new"]);
            let mut arrived = 0;
            pair.run_until(|pair| {
                _ = pair.client.core.send(&partition, SEGMENT);
                arrived += pair.server.records(&mut gate).len();
                arrived >= 100
            });
        }
    });
}

#[test]
fn a_broadcast_goes_on_without_a_subscriber_whose_link_waits_to_resume() {
    on_each_driver(|config| {
        let config = config.resume_timeout(HOUR);
        let (mut pair, proxy) = Pair::through_proxy(config.clone(), 1);
        let (mut ticks, _unread) = pair.channels(&["ticks"]);
        let (mut publisher, mut live) = (pair.client, End::new(config));
        let address = live.core.listen_on(&listen_address()).unwrap();
        let link = publisher.core.connect(address).unwrap();
        ticks.join(&mut publisher.core, link, "ticks").unwrap();
        let link = (&mut publisher, &mut live).wait_for(|(_, live)| live.take_accepted());
        let mut gate = live.core.gate([(link, "ticks")]).unwrap();
        let limit = Some(Duration::from_millis(300));
        ticks.set_lag_limit(&mut publisher.core, limit).unwrap();

        drop(proxy);

        let mut arrived = 0;
        (&mut publisher, &mut live).wait_until(|(publisher, live)| {
            _ = publisher.core.send(ticks.broadcast(), SEGMENT);
            arrived += live.records(&mut gate).len();
            arrived >= 200
        });
        let dead = publisher.finished(ticks.channels()[0]);
        assert_eq!(dead, Some(Err(ErrorKind::Lagged)));
    });
}
