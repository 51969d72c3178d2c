//! The forms, with no outside program. The cluster test `debezium` compares them with the engine's.

use sillage_proto::v1::{TimeMode, TypeKind, Value};

use super::*;

/// That of `changes --format debezium`.
const PLAIN: Style = Style {
    decimals: DecimalMode::String,
    times: TimeMode::Adaptive,
    unfit: Unfit::Text,
    has_schema: false,
};

fn written(column: &Column, style: Style, value: impl Into<Value>) -> (Json, Vec<Loss>) {
    let (value, mut out, mut losses) = (value.into(), Vec::new(), Vec::new());
    Form::of(column, style)
        .write(value.kind.as_ref().map(Borrowed::from), &mut out, &mut |loss| losses.push(loss));
    (serde_json::from_slice(&out).unwrap(), losses)
}

fn convert(kind: TypeKind, theirs: &str, value: impl Into<Value>) -> (Json, Vec<Loss>) {
    let source_type = if theirs.is_empty() { String::new() } else { format!("postgres:{theirs}") };
    written(&Column { source_type, ..Column::new("v", kind) }, PLAIN, value)
}

const TIME: &str = "time without time zone";
const TIME_TZ: &str = "time with time zone";
const STAMP: &str = "timestamp without time zone";
const STAMP_3: &str = "timestamp(3) without time zone";
const STAMP_TZ: &str = "timestamp with time zone";

#[test]
fn dates_and_times_take_the_unit_of_their_precision() {
    use TypeKind::*;
    for (kind, theirs, text, expected) in [
        (Date, "date", "1969-12-31", json!(-1)),
        (Date, "date", "0001-02-29 BC", json!(-719_469)),
        (Date, "date", "5874897-12-31", json!(2_145_042_905)),
        (Date, "date", "infinity", json!(-2_147_472_692)),
        (Time, TIME, "24:00:00", json!(86_400_000_000_i64)),
        (Time, "time(3) without time zone", "10:00:00.25", json!(36_000_250)),
        (Time, "time(4) without time zone", "10:00:00.25", json!(36_000_250_000_i64)),
        (Text, TIME_TZ, "10:00:00.25+00", json!("10:00:00.25Z")),
        (Timestamp, STAMP, "1969-12-31T23:59:59.123456", json!(-876_544)),
        (Timestamp, STAMP, "-infinity", json!(-9_223_372_036_832_400_000_i64)),
        (Timestamp, STAMP_3, "2020-01-02T03:04:05.12", json!(1_577_934_245_120_i64)),
        (Timestamp, STAMP_3, "0044-03-15 10:00:00.5 BC", json!(-63_517_787_999_500_i64)),
        (Timestamp, STAMP_3, "infinity", json!(9_223_372_036_825_200_i64)),
        (TimestampTz, STAMP_TZ, "2020-01-02T03:04:05Z", json!("2020-01-02T03:04:05.000000Z")),
        (TimestampTz, STAMP_TZ, "-infinity", json!("-infinity")),
        (
            TimestampTz,
            "timestamp(0) with time zone",
            "0044-03-15 10:00:00+00 BC",
            json!("-0043-03-15T10:00:00Z"),
        ),
        (
            TimestampTz,
            "timestamp(2) with time zone",
            "12000-01-01 00:00:00.5+00",
            json!("+12000-01-01T00:00:00.50Z"),
        ),
        (Text, "interval", "00:00:01.000001", json!(1_000_001)),
        (Text, "interval", "-1 days +00:00:00.5", json!(-86_399_500_000_i64)),
        (Text, "interval day to second(2)", "1 day -00:00:01.25", json!(86_398_750_000_i64)),
        (Text, "interval", "2562047788:00:54.775807", json!(i64::MAX)),
    ] {
        assert_eq!(convert(kind, theirs, text), (expected, vec![]), "{theirs} {text}");
    }
}

#[test]
fn other_types_and_arrays_take_their_forms() {
    let point = json!({"x": 1.0, "y": 2.5, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAARA", "srid": null});
    for (theirs, text, expected) in [
        ("oid", "4294967295", json!(4_294_967_295_u32)),
        ("bit(1)", "1", json!(true)),
        ("bit(16)", "0000000100000010", json!("AgE=")),
        ("bit(3)", "000", json!("")),
        ("bit varying", "100000000", json!("AAE=")),
        ("point", "(1,2.5)", point),
        ("public.point", "(1,2.5)", json!("(1,2.5)")),
        ("\"a (b)\".hstore", r#""a"=>NULL, "\""=>"NULL""#, json!(r#"{"a":null,"\"":"NULL"}"#)),
        ("public.hstore[]", r#"{"","\"a\"=>\"1\""}"#, json!(["{}", r#"{"a":"1"}"#])),
        ("integer[]", "{}", json!([])),
        ("integer[]", "{{1,NULL},{3,4}}", json!([[1, null], [3, 4]])),
        ("text[]", r#"{"NULL",NULL,"","{é,}","\"\\"}"#, json!(["NULL", null, "", "{é,}", "\"\\"])),
        ("text[];collated", "{a}", json!(["a"])),
        ("\"a;b\".hstore", "", json!("{}")),
        ("boolean[]", "{t,f}", json!([true, false])),
        ("real[]", "{0.1,NaN,-Infinity}", json!([0.1, "NaN", "-Infinity"])),
        ("numeric(10,2)[]", "{1.10,NaN}", json!(["1.10", "NAN"])),
        ("money[]", r#"{"-$1,234.50"}"#, json!(["-1234.50"])),
        ("bytea[]", r#"{"\\x00ff","\\x"}"#, json!(["AP8=", ""])),
        ("timestamp(3) without time zone[]", r#"{"1970-01-01 00:00:01"}"#, json!([1000])),
        ("box[]", "{(1,1),(0,0);(2,2),(0,0)}", json!(["(1,1),(0,0)", "(2,2),(0,0)"])),
        ("public.geometry(Point,4326)[]", "{01:02}", json!(["01", "02"])),
    ] {
        assert_eq!(convert(TypeKind::Text, theirs, text), (expected, vec![]), "{theirs} {text}");
    }
}

#[test]
fn hosted_types_take_the_forms_of_postgresqls() {
    use TypeKind::*;
    for (kind, value, expected) in [
        (Date, Value::from("2011-06-12"), json!(15137)),
        (Date, "-000043-03-15".into(), json!(-735_160)),
        (Time, "00:01:00.5".into(), json!(60_500_000)),
        (Timestamp, "2018-06-20T15:13:16.945104".into(), json!(1_529_507_596_945_104_i64)),
        (TimestampTz, "2018-06-20T15:13:16Z".into(), json!("2018-06-20T15:13:16.000000Z")),
        (TimestampTz, "2018-06-20T15:13:16.1234567Z".into(), json!("2018-06-20T15:13:16.1234567Z")),
        (Decimal, "1.10".into(), json!("1.10")),
        (Text, "{1}".into(), json!("{1}")),
        (Bytes, vec![0_u8, 255].into(), json!("AP8=")),
        (Float64, f64::INFINITY.into(), json!("Infinity")),
        (Date, Value::NULL, json!(null)),
    ] {
        assert_eq!(convert(kind, "", value), (expected, vec![]));
    }
}

#[test]
fn a_type_that_sql_declared_keeps_its_precision_and_zone() {
    for (kind, declared, text, expected) in [
        (TypeKind::Timestamp, "sql:timestamp(3)", "1970-01-01T00:00:01.5", json!(1500)),
        (TypeKind::Time, "sql:time(0)", "00:00:01", json!(1000)),
        (TypeKind::Time, "sql:timetz", "10:00:00.25", json!("10:00:00.25Z")),
    ] {
        let column = Column { source_type: declared.into(), ..Column::new("v", kind) };
        assert_eq!(written(&column, PLAIN, text), (expected, vec![]));
    }
}

#[test]
fn what_a_form_leaves_out_is_reported() {
    use TypeKind::*;
    for (kind, theirs, text, expected, loss) in [
        (Text, "interval", "1 year -1 mons", json!(28_927_800_000_000_i64), Loss::Months),
        (Text, TIME_TZ, "00:30:00+01:02:03", json!("23:27:57Z"), Loss::Offset),
        (Text, TIME_TZ, "24:00:00+00", json!("00:00:00Z"), Loss::Offset),
        (
            TimestampTz,
            "",
            "2018-12-31T23:00:00-02:00",
            json!("2019-01-01T01:00:00.000000Z"),
            Loss::Offset,
        ),
        (Text, "bit varying(8)", "001", json!("AQ=="), Loss::LeadingZeros),
        (Text, "integer[]", "[0:1]={1,2}", json!([1, 2]), Loss::Bounds),
        (Text, "interval[]", "{infinity,00:00:00}", json!(["infinity", 0]), Loss::Form),
    ] {
        assert_eq!(convert(kind, theirs, text), (expected, vec![loss]), "{theirs} {text}");
    }
}

#[test]
fn a_value_that_its_form_cannot_hold_stays_as_text() {
    use TypeKind::*;
    let deep = "{".repeat(100_000);
    for (kind, theirs, text) in [
        (Timestamp, "", "2018-06-20T15:13:16.9451041"),
        (Timestamp, STAMP_3, "2018-06-20T15:13:16.9451"),
        (Timestamp, STAMP, "294276-12-31 23:59:59"),
        // Its number is that of infinity.
        (Timestamp, STAMP, "294247-01-10 04:00:25.2"),
        (Text, "interval", "178000000 years"),
        (Text, "bit varying(1)", ""),
        (Text, "integer[]", "{1,2"),
        (Text, "integer[]", "{1}2"),
        (Text, "integer[]", &deep),
        (Text, "public.hstore", "(1,a)"),
    ] {
        assert_eq!(convert(kind, theirs, text), (json!(text), vec![Loss::Form]), "{theirs}");
    }
}

/// Whoever makes a table can give a column any source's type, and then any text.
#[test]
fn any_text_of_any_type_gives_a_value() {
    let pieces = "{|}|\"|\\|,|NULL|[|=|=>|(|)|-|+|:|.| |T|Z| BC| years|é|0|1|12|2147483647|\\x|\
                  18446744073709551615|2020-01-01";
    let pieces = Vec::from_iter(pieces.split('|'));
    let names = [TIME, TIME_TZ, STAMP, "timestamp(99) with time zone", "date", "interval"];
    let mut random = fastrand::Rng::with_seed(1);
    for name in names.into_iter().chain(["bit varying", "bytea", "point", "hstore"]) {
        for _ in 0..3000 {
            let text: String =
                (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for (theirs, text) in [(name.into(), text.clone()), (format!("{name}[]"), text)] {
                let (json, losses) = convert(TypeKind::Text, &theirs, text.as_str());
                let is_kept = json == json!(text) || json.is_array();
                assert!(!json.is_null() && (is_kept || !losses.contains(&Loss::Form)), "{text}");
            }
        }
    }
}

#[test]
fn a_precise_decimal_is_its_unscaled_integer_in_the_fewest_bytes() {
    use base64::{Engine, prelude::BASE64_STANDARD};
    let (random, style) =
        (&mut fastrand::Rng::with_seed(2), Style { decimals: DecimalMode::Precise, ..PLAIN });
    let edges = [0, 127, 128, -128, -129, 32_767, -32_769].map(|own| own.to_string());
    let drawn = (0..3000).map(|_| {
        let digits = String::from_iter((0..random.usize(1..50)).map(|_| random.digit(10)));
        format!("{}{digits}.5", if random.bool() { "-" } else { "" })
    });
    for text in edges.into_iter().chain(drawn) {
        let (number, scale) =
            text.parse::<bigdecimal::BigDecimal>().unwrap().into_bigint_and_scale();
        let expected =
            json!({"scale": scale, "value": BASE64_STANDARD.encode(number.to_signed_bytes_be())});
        assert_eq!(written(&Column::new("v", TypeKind::Decimal), style, text).0, expected);
    }
}

#[test]
fn no_unfit_value_departs_from_its_schema() {
    use TypeKind::*;
    let style = Style {
        decimals: DecimalMode::Precise,
        unfit: Unfit::AsDebezium,
        has_schema: true,
        ..PLAIN
    };
    for (kind, theirs, not_null, text, expected, loss) in [
        (Decimal, "postgres:numeric(5,2)", false, "NaN", json!(null), Loss::Form),
        (Text, "postgres:integer[]", false, "{{1},{2}}", json!(null), Loss::Form),
        (Timestamp, "mysql:datetime(0)", false, "0000-00-00 00:00:00", json!(null), Loss::Form),
        (Date, "mysql:date", true, "2021-00-05", json!(0), Loss::Form),
        (Timestamp, "", false, "1970-01-01T00:00:00.0000019", json!(1), Loss::Digits),
    ] {
        let column = Column { source_type: theirs.into(), not_null, ..Column::new("v", kind) };
        assert_eq!(written(&column, style, text), (expected, vec![loss]), "{text}");
    }
}
