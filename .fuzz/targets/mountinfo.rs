//! Any table can be read and searched.
#![no_main]

libfuzzer_sys::fuzz_target!(|table: &[u8]| {
    let mounts = stell_base::mounts::Mounts::parse(table);
    mounts.0.iter().take(8).for_each(|mount| mounts.translate(&mount.point.join("x"), &mounts).for_each(drop));
});
