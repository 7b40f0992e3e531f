//! What saving costs, and how large the file may grow.

use penstock::Limit;
use penstock::store::Store;
use penstock_embedded::EmbeddedStore;
use penstock_embedded::redb::{ReadableTable, TableDefinition};

use crate::{HOUR, Site, charge, key, limit, remaining};

/// Saves, and measures the journal.
fn journal_bytes(store: &EmbeddedStore) -> usize {
    store.save().unwrap();
    let rows = TableDefinition::<u64, &[u8]>::new("usage");
    let bytes = store
        .database()
        .read(rows, |rows| Ok(rows.iter()?.map(|row| row.unwrap().1.value().len()).sum()));
    bytes.unwrap().unwrap_or(0)
}

#[test]
fn a_save_writes_what_changed_and_no_more() {
    let (site, daily) = (Site::new(), limit(Limit::of("100000/day").time_zone("UTC")));
    let store = site.open();
    (0..10_000).for_each(|user| assert!(charge(&store, user, &daily, 100_000)));
    let before = journal_bytes(&store);

    (0..10_000).for_each(|user| assert!(!charge(&store, user, &daily, 1)));
    assert_eq!(journal_bytes(&store), before, "a refusal changes nothing");

    (0..20_000).for_each(|turn| assert!(charge(&store, 10_000 + turn % 10, &daily, 1)));
    assert!(journal_bytes(&store) - before < before / 20);
}

#[test]
fn expired_usage_leaves_the_file() {
    let (site, brief, long) = (Site::new(), limit("5/min"), limit("5/week"));
    let store = site.open();
    (0..1_000).for_each(|user| assert!(charge(&store, user, &brief, 1)));
    charge(&store, "stays", &long, 2);
    assert!(journal_bytes(&store) > 20_000);
    site.time.advance(HOUR * 2);
    assert!(journal_bytes(&store) < 100);
    drop(store);
    assert_eq!(remaining(&site.open(), "stays", &long), 3);

    site.time.advance(HOUR * 24 * 7);
    assert_eq!(journal_bytes(&site.open()), 0);
}

#[test]
fn a_crash_at_any_step_of_a_rewrite_loses_nothing() {
    let (site, brief, long) = (Site::new(), limit("5/min"), limit("5/week"));
    let store = site.open();
    let users = 0..90_000;
    users.clone().for_each(|user| assert!(charge(&store, user, &long, 1)));
    charge(&store, "expires", &brief, 1);
    (0..4).for_each(|_| store.save().unwrap());
    let whole = journal_bytes(&store);

    site.time.advance(HOUR * 2);
    let mut sizes = Vec::new();
    for step in 0..3 {
        _ = store.reset(key(&store, step), std::slice::from_ref(&long));
        sizes.push(journal_bytes(&store));
        let crashed = site.crashed(&store);
        let after = crashed.open();
        let expected = |user| if user <= step { 5 } else { 4 };
        assert!(users.clone().all(|user| remaining(&after, user, &long) == expected(user)));
    }
    assert!(sizes[2] < whole + 1_000, "{sizes:?}");
}

#[test]
fn a_flood_of_keys_neither_fills_the_disk_nor_forgives_across_a_restart() {
    let (site, hourly) = (Site { max_memory: 1 << 20, ..Site::new() }, limit("5/h"));
    let store = site.open();
    (0..2_000).for_each(|user| assert!(charge(&store, format!("spent {user}"), &hourly, 5)));
    assert!(charge(&store, "forgiven", &hourly, 5));
    store.save().unwrap();
    _ = store.reset(key(&store, "forgiven"), std::slice::from_ref(&hourly));

    // The first wave outruns the list of changes, and the others do not.
    let mut users = 0..;
    for wave in [60_000].into_iter().chain([5_000; 30]) {
        users.by_ref().take(wave).for_each(|user| _ = charge(&store, user, &hourly, 1));
        assert!(journal_bytes(&store) < 2 << 20);
    }
    assert!(site.file().metadata().unwrap().len() < 10 << 20);
    let before = store.stats();
    drop(store);

    let store = site.open();
    let after = store.stats();
    assert!(after.keys > before.keys * 9 / 10, "{before:?} {after:?}");
    assert!(after.bytes < site.max_memory * 101 / 100, "{after:?}");
    assert!((0..2_000).all(|user| remaining(&store, format!("spent {user}"), &hourly) == 0));
    assert_eq!(remaining(&store, "forgiven", &hourly), 5);

    // Restored keys keep their rank, so another flood forgives nobody either.
    users.take(30_000).for_each(|user| _ = charge(&store, user, &hourly, 1));
    assert!((0..2_000).all(|user| remaining(&store, format!("spent {user}"), &hourly) == 0));
}

#[test]
fn a_full_table_of_exhausted_keys_survives_a_restart() {
    for max_memory in [800_000, 1 << 20, 1_500_000] {
        let (site, hourly) = (Site { max_memory, ..Site::new() }, limit("5/h"));
        let store = site.open();
        let is_held = |user: &u32| {
            charge(&store, user, &hourly, 5);
            store.stats().overflows == 0
        };
        let held = (0..).take_while(is_held).count();
        drop(store);

        let store = site.open();
        let forgiven = (0..held).filter(|user| remaining(&store, user, &hourly) > 0).count();
        assert_eq!(forgiven, 0, "of {held} in {max_memory} bytes");
    }
}

#[test]
fn restored_logs_take_no_more_memory_than_they_did() {
    let (site, hourly) = (Site::new(), limit("5/h"));
    let store = site.open();
    for minutes in [0, 30, 10, 21, 1, 1] {
        site.time.advance(HOUR / 60 * minutes);
        (0..100).for_each(|user| assert!(charge(&store, user, &hourly, 1)));
    }
    let before = store.stats().bytes;
    drop(store);
    assert!(site.open().stats().bytes <= before);
}

#[test]
fn with_less_memory_the_shards_restored_last_still_keep_their_exhausted_keys() {
    let (mut site, hourly) = (Site { max_memory: 2 << 20, ..Site::new() }, limit("5/h"));
    let store = site.open();
    let cost = |user| if user < 1_000 { 5 } else { 1 };
    (0..11_000).for_each(|user| assert!(charge(&store, user, &hourly, cost(user))));
    drop(store);

    site.max_memory = 1_200_000;
    let store = site.open();
    assert_eq!((0..1_000).filter(|user| remaining(&store, user, &hourly) > 0).count(), 0);
    assert!(store.stats().keys < 11_000 && store.stats().bytes <= site.max_memory);
}
