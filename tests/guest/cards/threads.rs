//! Ranks that share a process as well as a card.

use toroid_rdma::{Endpoint, Options, Permission, run_as_threads};

pub fn jobs_of_threads_share_the_cards_and_let_go_of_them() {
    for _ in 0..2 {
        let greetings = run_as_threads(crate::two_on_each_card(), || {
            let endpoint = Endpoint::init().unwrap();
            let (inbox, rank) = (endpoint.alloc(4).unwrap(), endpoint.rank());
            let id = endpoint.register(&inbox, Permission::ReadWrite).unwrap();
            let next = endpoint.allgather(&id).unwrap()[(rank.index() + 1) % 4];
            endpoint.put(&rank.0.to_ne_bytes(), next, 0, Options::new().no_local_event()).unwrap();
            endpoint.wait_event().unwrap();
            endpoint.finalize().unwrap();
            inbox.load::<u32>(0)
        });
        assert_eq!(greetings.unwrap(), [3, 0, 1, 2]);
    }
}
