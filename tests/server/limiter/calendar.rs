//! Calendar rules: quotas that reset when a minute, day or month ends.

use super::*;
use test_support::run_python;

/// 2 March 2027, at noon UTC.
const MARCH_2: i64 = 1_803_988_800;

/// Returns the end of the period of a first call under `rule`, in Unix seconds.
#[track_caller]
fn query_reset_time(client: &mut Client, rule: &str) -> i64 {
    let first = query_info(client, &format!("RL.ALLOW k {rule}"));
    assert!(first.allowed && !query_info(client, &format!("RL.ALLOW k {rule}")).allowed);
    (first.receipt + first.refill_after) / SECOND
}

#[test]
fn period_ends_match_zoneinfo_for_many_zones_years_and_anchors() {
    let (server, clock) = start_server_at(1_200_000_000);
    let checked_count =
        run_python("tests/clients/calendar_oracle.py", &server, &[clock.path().to_str().unwrap()]);
    assert!(checked_count.trim().parse::<u32>().unwrap() > 10_000, "{checked_count}");
}

#[test]
fn a_monthly_quota_used_on_the_2nd_resets_on_the_1st_in_the_callers_zone() {
    let (server, clock) = start_server_at(MARCH_2);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k MONTH 1000 TZ america/new_york COST 1000"), 1);
    let wait = query_info(&mut client, "RL.ALLOW k MONTH 1000 TZ America/New_York").retry_after;
    // New York is four hours behind by 1 April.
    assert_duration_near(wait, 29 * DAY + 12 * HOUR + 4 * HOUR);
    clock.advance(wait - MINUTE);
    assert_eq!(client.query_int("RL.ALLOW k MONTH 1000 TZ America/New_York"), 0);
    clock.advance(MINUTE);
    assert_eq!(query_info(&mut client, "RL.ALLOW k MONTH 1000 TZ America/New_York").remaining, 999);
}

#[test]
fn a_daily_quota_resets_at_local_midnight_on_short_and_long_days_too() {
    for (zone, midnight, hours) in [
        ("Asia/Tokyo", 1_803_999_600, 24),
        ("+09:00", 1_803_999_600, 24),
        ("Europe/Berlin", 1_806_188_400, 23),
        ("Europe/Berlin", 1_824_933_600, 25),
    ] {
        let (server, _clock) = start_server_at(midnight + 1);
        assert_eq!(
            query_reset_time(&mut server.connect(), &format!("DAY 1 TZ {zone}")) - midnight,
            hours * 3600,
            "{zone}"
        );
    }
}

#[test]
fn a_subscription_from_31_january_resets_on_each_months_last_day_and_returns_to_the_31st() {
    // 31 January at 10:00 UTC, in 2027 and in the leap year 2028.
    for (start, days) in [(1_801_389_600, [28, 31, 30]), (1_832_925_600, [29, 31, 30])] {
        let (server, clock) = start_server_at(start + 1);
        let mut period_end = start;
        for days in days {
            period_end += days * 86_400;
            assert_eq!(
                query_reset_time(&mut server.connect(), &format!("MONTH 1 ANCHOR {start}")),
                period_end
            );
            clock.advance(days * DAY);
        }
    }
}

#[test]
fn changing_the_limit_zone_or_anchor_does_not_reset_the_usage() {
    let (server, _clock) = start_server_at(MARCH_2);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k MONTH 100 COST 100"), 1);
    for change in ["TZ Asia/Tokyo", &format!("ANCHOR {}", MARCH_2 + 5)] {
        assert_duration_near(
            query_info(&mut client, &format!("RL.ALLOW k MONTH 100 {change}")).retry_after,
            29 * DAY + 12 * HOUR,
        );
    }
    assert_eq!(query_info(&mut client, "RL.ALLOW k MONTH 500").remaining, 399);
}

#[test]
fn every_charge_increments_the_calendar_counters_and_a_refund_decrements_them() {
    let (server, _clock) = start_server_at(MARCH_2);
    let mut client = server.connect();
    let calendar_receipt = query_info(&mut client, "RL.ALLOW k DAY 100 COST 10").receipt;
    assert_eq!(client.query_int(format!("RL.REFUND k {calendar_receipt} 10")), 0);
    let sliding_receipt = query_info(&mut client, "RL.ALLOW k 1h 50 COST 20").receipt;
    assert_eq!(client.query_int(format!("RL.REFUND k {sliding_receipt} 5")), 5);
    assert_eq!(query_info(&mut client, "RL.PEEK k DAY 100").remaining, 75);
}

#[test]
fn a_new_calendar_counter_starts_from_the_entries_of_its_period() {
    // 2027-01-31 12:00 UTC.
    let (server, clock) = start_server_at(1_801_396_800);
    let mut client = server.connect();
    assert_eq!(client.query_int("RL.ALLOW k 31d 1000 COST 500"), 1);
    clock.advance(DAY);
    assert_eq!(client.query_int("RL.ALLOW k 31d 1000 COST 90 ID x"), 1);
    assert_eq!(query_info(&mut client, "RL.PEEK k MONTH 100").remaining, 10);
    assert_eq!(client.query_int("RL.ALLOW k 31d 1000 MONTH 100 COST 90"), 0);
    assert_eq!(
        [
            client.query_int("RL.SETTLE k x 10"),
            client.query_int("RL.ALLOW k 31d 1000 MONTH 100 COST 90")
        ],
        [1, 1]
    );

    // The denial starts the counter, so its retry time stays valid after the log has expired.
    assert_eq!(
        [
            client.query_int("RL.ALLOW short 1m 100 COST 90"),
            client.query_int("RL.ALLOW short DAY 100 COST 90")
        ],
        [1, 0]
    );
    clock.advance(HOUR);
    assert_duration_near(
        query_info(&mut client, "RL.ALLOW short DAY 100 COST 90").retry_after,
        11 * HOUR,
    );
}
