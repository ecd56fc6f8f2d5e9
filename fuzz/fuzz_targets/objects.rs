#![no_main]

#[path = "../../tests/suite/parsers/objects/mod.rs"]
mod objects;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    objects::objects(input);
});
