//! The ledger's files as a power cut can leave them: empty, cut short, with holes, or out of date.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use stell_base::text::{canonical, sha256};
use stell_ledger::{Author, Flaw, Keys, LedgerError, PendingState, Written};

use crate::scratch::Scratch;

type Damage = fn(&mut Vec<u8>);

/// What can become of a file that was never synced.
const DAMAGES: [Damage; 4] = [
    |text| text.clear(),
    |text| text.truncate(text.len() / 2),
    |text| text.fill(0),
    |text| {
        let length = text.len();
        text[length / 2..length - 2].fill(0);
    },
];

fn manifest_name(n: usize) -> String {
    format!("manifests/{}.json", sha256(canonical(&json!({"n": n}))))
}

/// The run whose claim stands against another author at `name`.
fn claim_on(scratch: &Scratch, name: &str) -> Option<String> {
    let mut claims = scratch.ledger.claims_against("bob".parse().unwrap());
    claims.refresh().unwrap();
    let now = || Some(Written { digest: sha256("text"), link: false });
    claims.on(name, 0, now).unwrap().map(|claim| claim.run.to_string())
}

#[test]
fn a_file_named_by_its_digest_is_written_again_unless_it_was_edited() {
    for damage in DAMAGES {
        let scratch = Scratch::with(1);
        scratch.edit(&manifest_name(0), damage);
        assert_eq!(scratch.broken_at(), Some(0));
        scratch.ledger.store_manifest(&json!({"n": 0})).unwrap();
        scratch.assert_sound(1);

        let pins = BTreeMap::from([("input".to_owned(), None)]);
        let digest = scratch.ledger.store_assumptions(&pins).unwrap();
        let name = format!("assumptions/{digest}.json");
        scratch.edit(&name, damage);
        scratch.ledger.store_assumptions(&pins).unwrap();
        assert_eq!(sha256(fs::read(scratch.path(&name)).unwrap()), digest);
    }
    let scratch = Scratch::with(1);
    scratch.edit(&manifest_name(0), |text| *text = b"{}".into());
    scratch.ledger.store_manifest(&json!({"n": 0})).unwrap();
    assert_eq!(scratch.broken_at(), Some(0));
}

#[test]
fn entries_that_the_head_counts_are_made_again_from_their_events() {
    let long_hole: Damage = |text| {
        text.truncate(text.len() / 2);
        text.resize(20 << 10, 0);
    };
    for damage in DAMAGES.into_iter().chain([long_hole]) {
        let scratch = Scratch::with(4);
        let whole = fs::read(scratch.path("ledger.jsonl")).unwrap();
        scratch.edit("ledger.jsonl", damage);
        assert!(scratch.verify().broken.is_some());
        scratch.run(4).unwrap();
        scratch.assert_sound(5);
        assert!(fs::read(scratch.path("ledger.jsonl")).unwrap().starts_with(&whole));
    }
}

#[test]
fn a_head_that_is_out_of_date_catches_up() {
    let scratch = Scratch::with(1);
    let early = fs::read(scratch.path("head.json")).unwrap();
    for n in 1..4 {
        scratch.run(n).unwrap();
    }
    fs::write(scratch.path("head.json"), early).unwrap();
    assert_eq!(scratch.broken_at(), Some(1));
    scratch.run(4).unwrap();
    scratch.assert_sound(5);
}

#[test]
fn runs_are_entered_after_an_end_that_cannot_be_rebuilt_and_that_stays_on_record() {
    for damage in DAMAGES {
        let lost_head = Scratch::with(2);
        lost_head.edit("head.json", damage);
        let lost_run = Scratch::with(3);
        lost_run.edit("ledger.jsonl", |text| text.truncate(text.len() - 1));
        lost_run.edit("events/run2.jsonl", damage);

        for scratch in [lost_head, lost_run] {
            scratch.run(3).unwrap();
            scratch.run(4).unwrap();
            let found = scratch.verify();
            let broken = found.broken.unwrap();
            assert!(matches!(broken.cause, Flaw::Resumed(_)), "{broken:?}");
            assert_eq!((broken.index, found.head.count), (Some(2), 4));

            // Newer damage is not hidden behind it.
            scratch.edit("receipts/run4.json", |text| text.push(b' '));
            assert_eq!(scratch.broken_at(), Some(3));
        }
    }
}

#[test]
fn a_first_run_that_left_only_empty_files_is_forgotten() {
    let scratch = Scratch::with(1);
    let files = [
        "head.json",
        "ledger.jsonl",
        "events/run0.jsonl",
        "receipts/run0.json",
        "claims/default.jsonl",
    ];
    for name in files {
        scratch.edit(name, Vec::clear);
    }
    scratch.assert_sound(0);
    scratch.run(1).unwrap();
    scratch.assert_sound(1);
}

#[test]
fn a_dead_run_is_entered_as_far_as_it_reached_the_disk() {
    for damage in DAMAGES {
        for name in ["open/run1.jsonl", "receipts/run1.json"] {
            let scratch = Scratch::with(1);
            drop(scratch.end(1).unwrap());
            scratch.edit(name, damage);
            scratch.assert_sound(1);
            // Its first event may be lost too, and then nothing is left of it.
            let pending = scratch.verify().pending;
            assert!(pending.iter().all(|run| run.status == PendingState::Aborted));
            assert!(pending.len() == 1 || name.starts_with("open"));
            scratch.run(2).unwrap();
            scratch.assert_sound(2 + pending.len() as u64);
            assert_eq!(fs::read_dir(scratch.path("open")).unwrap().count(), 0);
        }
    }
}

#[test]
fn a_dead_run_waits_for_its_manifest_and_does_not_break_the_ledger() {
    for damage in DAMAGES {
        let scratch = Scratch::with(1);
        drop(scratch.begin(1, 7));
        scratch.edit(&manifest_name(7), damage);
        scratch.run(2).unwrap();
        scratch.assert_sound(2);
        assert_eq!(scratch.verify().pending.len(), 1);
        scratch.run(7).unwrap();
        scratch.assert_sound(4);
    }
}

#[test]
fn a_list_of_claims_is_rebuilt_by_whoever_needs_it_first() {
    for damage in &DAMAGES[..3] {
        for author_writes_first in [false, true] {
            let scratch = Scratch::with(3);
            scratch.edit("claims/default.jsonl", damage);
            if author_writes_first {
                scratch.run(3).unwrap();
            }
            for n in 0..3 {
                assert_eq!(claim_on(&scratch, &format!("file{n}")), Some(format!("run{n}")));
            }
            assert!(scratch.verify().broken.is_none());
        }
    }
}

#[test]
fn a_hole_in_the_claims_or_a_lost_receipt_holds_no_other_author_back() {
    let scratch = Scratch::with(3);
    scratch.edit("claims/default.jsonl", DAMAGES[3]);
    assert_eq!(claim_on(&scratch, "file0").as_deref(), Some("run0"));

    for damage in DAMAGES {
        let scratch = Scratch::with(2);
        scratch.edit("receipts/run1.json", damage);
        assert_eq!(claim_on(&scratch, "file0").as_deref(), Some("run0"));
        assert_eq!(claim_on(&scratch, "file1"), None);
        assert_eq!(scratch.broken_at(), Some(1));
    }
}

#[test]
fn a_key_is_made_again_only_if_it_was_never_whole() {
    for damage in DAMAGES {
        let folder = tempfile::tempdir().unwrap();
        let keys = Keys::new(folder.path());
        let author = Author::default();
        let author = Some(&author);
        keys.get(author).unwrap();
        let path = keys.public_path(author).with_extension("key");
        let mut text = fs::read(&path).unwrap();
        damage(&mut text);
        fs::write(&path, text).unwrap();

        // With its public half beside it, it may have signed something.
        let error = keys.get(author).err().unwrap();
        assert!(matches!(error.cause(), Some(LedgerError::NotAKey(_))));

        // Runs that start together must agree on the new one.
        fs::remove_file(keys.public_path(author)).unwrap();
        let made = std::thread::scope(|scope| {
            let runs = [(); 4].map(|()| scope.spawn(|| keys.get(author).unwrap().public()));
            runs.map(|run| run.join().unwrap())
        });
        let stored = keys.find(author).unwrap().unwrap().public();
        assert!(made.iter().all(|key| *key == stored));
    }
}
