use std::sync::{Barrier, mpsc};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test]
async fn work_in_a_row_stays_on_one_thread_that_is_not_the_owners() {
    let calls = async {
        let mut threads = Vec::new();
        for _ in 0..100 {
            threads.push(unblock(|| thread::current().id()).await.unwrap());
            threads.push(thread::current().id());
        }
        threads
    };
    let mut threads = Relay::new(calls.boxed()).await;
    threads.dedup();
    assert_eq!(threads.len(), 1);
    assert_ne!(threads[0], thread::current().id());
}

#[tokio::test]
async fn a_timeout_holds_while_work_hangs() {
    let (release, released) = mpsc::channel::<()>();
    let calls = async {
        unblock(|| ()).await.unwrap();
        let hung = timeout(Duration::from_millis(20), unblock(move || released.recv())).await;
        (hung.is_err(), unblock(|| 7).await.unwrap())
    };
    assert_eq!(Relay::new(calls.boxed()).await, (true, 7));
    drop(release);
}

#[tokio::test]
async fn work_that_is_asked_for_together_overlaps() {
    let calls = async {
        for _ in 0..50 {
            let everyone = Arc::new(Barrier::new(8));
            let meet = |everyone: Arc<Barrier>| unblock(move || everyone.wait());
            join_all((0..8).map(|_| meet(everyone.clone()))).await;
        }
    };
    Relay::new(calls.boxed()).await;
}

#[tokio::test]
async fn work_is_done_though_nobody_awaits_it() {
    let (done, is_done) = oneshot::channel();
    Relay::new(async { drop(unblock(|| done.send(7))) }.boxed()).await;
    assert_eq!(is_done.await, Ok(7));
}

#[tokio::test]
async fn a_future_that_computes_returns_to_its_owner() {
    let owner = thread::current().id();
    let computing = async move {
        unblock(|| ()).await.unwrap();
        while thread::current().id() != owner {
            tokio::task::yield_now().await;
        }
    };
    Relay::new(computing.boxed()).await;
}

#[tokio::test]
async fn dropping_the_relay_drops_its_future_whoever_has_it() {
    for _ in 0..50 {
        let held = Arc::new(());
        let (begun, has_begun) = oneshot::channel();
        let endless = {
            let held = held.clone();
            async move {
                let _held = held;
                unblock(|| begun.send(())).await.ok();
                loop {
                    unblock(|| ()).await.unwrap();
                }
            }
        };
        tokio::select! {
            () = Relay::new(endless.boxed()) => unreachable!(),
            _ = has_begun => assert_eq!(Arc::strong_count(&held), 1),
        }
    }
}

#[tokio::test]
async fn panics_reach_whoever_waits() {
    assert!(unblock(|| panic!("outside a relay")).await.is_err());
    let calls = async {
        assert!(unblock(|| panic!("in the work")).await.is_err());
        panic!("in the future")
    };
    let panic = AssertUnwindSafe(Relay::<()>::new(calls.boxed())).catch_unwind().await.unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"in the future"));
}
