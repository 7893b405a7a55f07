//! The fuzz targets on seeded random input: quick, repeatable, and without libFuzzer.

const RUN_COUNT: usize = 30_000;

/// A target that accepted nothing would test only the first check of each validator.
fn assert_accepts_inputs_without_panic(target: fn(&[u8]) -> usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut accepting_run_count = 0;
    for _ in 0..RUN_COUNT {
        let mut data = vec![0; rng.usize(..96)];
        rng.fill(&mut data);
        let result = std::panic::catch_unwind(|| target(&data));
        accepting_run_count += result.unwrap_or_else(|_| panic!("the input was {data:?}")).min(1);
    }
    assert!(
        accepting_run_count > RUN_COUNT / 100,
        "only {accepting_run_count} runs accepted anything"
    );
}

#[test]
fn accepted_arguments_create_valid_values() {
    assert_accepts_inputs_without_panic(bloomgate_fuzz::arguments::run);
}

#[test]
fn a_filter_from_a_corrupted_dump_works_and_reloads() {
    assert_accepts_inputs_without_panic(bloomgate_fuzz::filter::run);
}

#[test]
fn an_elastic_filter_and_its_reloaded_replica_stay_equal() {
    assert_accepts_inputs_without_panic(bloomgate_fuzz::elastic::run);
}

#[test]
fn a_limiter_from_a_corrupted_record_works_replicates_and_reloads() {
    assert_accepts_inputs_without_panic(bloomgate_fuzz::limiter::run);
}

#[test]
fn a_cuckoo_filter_or_sketch_from_corrupted_fields_works_and_reloads() {
    assert_accepts_inputs_without_panic(bloomgate_fuzz::sketch::run);
}
