//! The results of operators and functions.

use super::*;

#[test]
fn fields() {
    assert_results(
        r#"
        d => 2.50
        o.p.q => 1e2
        o->p->q + 1 => 101
        o['p'].q => 1e2
        o->'a b' + o."a b" + o.`a b` => 6
        list[2] => "two"
        list[i - 4].x => 3
        list[4] => null
        list[zero] => null
        o[lower('P')]['q'] => 100
        I => null
        missing.a[1].b => null
        nil.a => null
        s.a => !not a JSON object
        list.a => !not a JSON object
        o[1] => !not an array
        i[1] => !not an array or object
        rowkey || RowTime => "k5"
        "ROWKEY" => null
        ROWVALUE.i => 7
        header('h') => "last"
        header('H') => null
        ARRAY[d, s, nil, [1]] => [2.50,"Héllo",null,[1]]
        {'a': i, b: {c: d}} => {"a":7,"b":{"c":2.50}}
        ({a: i}).a => 7
        "#,
    );
}

#[test]
fn keywords_are_names() {
    let words = "value key timestamp user type left right order end count zone time date interval \
                 position trim cast array from group in is like filter all values table day text \
                 floor exists offset limit when then else over at by on desc default set with";
    for word in words.split(' ') {
        let value = format!(r#"{{"{word}":2,"o":{{"{word}":3}}}}"#);
        let sum = format!("{word} + o.{word} * ({word}) + CASE WHEN true THEN {word} END");
        assert_results_in(
            &JSON,
            &value,
            &format!("{word} => 2\n {sum} => 10\n 2 IN (1, {word}) => true"),
        );
        if word != "all" {
            assert_results_in(&JSON, &value, &format!("abs({word}) => 2"));
        }
        let shape = joined((word, JSON), ("other", JSON));
        let table = format!("abs({word}.v) + {word}.v => 2\n {word} IS NULL => false");
        assert_results_in(&shape, &format!(r#"{{"{word}":{{"v":1}},"other":null}}"#), &table);
    }
}

#[test]
fn arithmetic() {
    assert_results(
        "
        1 + i * 2 - -neg => 8
        i / 2 => 3
        neg / 2 => -3
        neg % 4 => -3
        mod(d, 1) => 0.50
        i / 2.0 => 3.5
        0.1 + 0.2 => 0.3
        d * 3 => 7.50
        0.00 + i => 7.00
        d - d => 0.00
        1e-20 * 1e-20 > 0 => true
        1e40 > big => true
        big + 1.0 => 9223372036854775808.0
        -9223372036854775808 % (zero - 1) => 0
        i + nil => null
        big + 1 => !overflows
        -big - 2 => !overflows
        -9223372036854775808 / (zero - 1) => !overflows
        1e300 * big => !overflows
        i / zero => !division by zero
        d / zero => !division by zero
        d % zero => !division by zero
        i + s => !CAST
        abs(neg) + abs(-d) => 9.50
        abs(-big - 1) => !overflows
        [sign(neg), sign(zero), sign(d)] => [-1,0,1]
        [round(d), round(-d), round(i, 2), round(1250, -2), round(-1249.9, -2)] => [3,-3,7,1300,-1200]
        round(2.675::double, 2) => 2.68
        round(i / 3.0, 2) => 2.33
        [floor(-d), ceil(d), ceil(1e-300), floor(1e-300), floor(-1e-300)] => [-3,3,1,0,-1]
        [sqrt(16), power(2, 10), exp(0), ln(1), log10(1000)] => [4.0,1024.0,1.0,0.0,3.0]
        sqrt(neg) => !not a finite number
        ln(zero) => !not a finite number
        ",
    );
}

#[test]
fn logic() {
    assert_results(
        "
        [nil AND no, nil AND yes, nil OR yes, nil OR no, NOT nil] => [false,null,true,null,null]
        no AND i / zero > 1 => false
        [i = 7.0, i <> 7, i != 8, d < i, d >= 2.5::double, 'a' < 'b'] => [true,false,true,true,true,true]
        [i = NULL, nil IS NULL, missing IS NOT NULL] => [null,true,false]
        [nil IS TRUE, nil IS NOT FALSE, no IS FALSE] => [false,true,true]
        [nil IS DISTINCT FROM i, nil IS NOT DISTINCT FROM NULL] => [true,true]
        [i BETWEEN 7 AND 8, i NOT BETWEEN 1 AND 6] => [true,true]
        [i BETWEEN nil AND 6, i BETWEEN nil AND 8] => [false,null]
        [i IN (1, 7), i IN (1, nil), i NOT IN (1, 2), i NOT IN (7, nil)] => [true,null,true,false]
        list = [1, 'two', {x: 3}] => true
        CASE WHEN no THEN 1 / 0 WHEN nil THEN 2 WHEN yes THEN 3 ELSE i / zero END => 3
        CASE i WHEN 1 THEN 'a' WHEN 7 THEN 'b' END = 'b' => true
        CASE nil WHEN nil THEN 1 END => null
        if(no, s.a, 2) => 2
        [coalesce(nil, i, i / zero), ifnull(nil, 2), nullif(i, 7), nullif(i, nil)] => [7,2,null,7]
        [greatest(d, nil, i), least(i, d, 3), least(nil)] => [7,2.50,null]
        [cardinality(list), array_contains(list, 'two'), array_contains(list, 2)] => [3,true,false]
        s > 1 => !the text `Héllo` cannot be compared with the number `1`; CAST
        i AND yes => !not true or false
        ",
    );
}

#[test]
fn casts() {
    assert_results(
        r#"
        [CAST(' 12 ' AS INT), (-d)::bigint, yes::integer, '1.5'::double] => [12,-2,1,1.5]
        ['TRUE'::boolean, zero::boolean, nil::boolean] => [true,false,null]
        [CAST(d AS DECIMAL(3, 0)), CAST(i AS DECIMAL(4, 2)), 0.125::decimal(3,2)] => [3,7.00,0.13]
        [d::varchar, yes::string, s::varchar(2), [i]::text] => ["2.50","true","Hé","[7]"]
        CAST(at AS TIMESTAMP)::varchar => "2024-01-31T09:30:15.25Z"
        at::date = DATE '2024-01-31' => true
        [TRY_CAST(s AS INT), TRY_CAST('NaN' AS DOUBLE), TRY_CAST('' AS INT)] => [null,"NaN",null]
        TRY_CAST(i / zero AS INT) => !division by zero
        CAST(s AS INT) => !`Héllo` is not a number
        CAST(i AS DECIMAL(2, 2)) => !overflows DECIMAL(2, 2)
        CAST(big * 2.0 AS BIGINT) => !overflows
        CAST(list AS INT) => !cannot be cast
        "#,
    );
}

#[test]
fn text_functions() {
    assert_results(
        r#"
        [LENGTH(s), position('l' IN s), position('z', s), instr(s, 'o')] => [5,3,0,5]
        [lower(s), ucase(s), reverse(s), 'it''s'] => ["héllo","HÉLLO","olléH","it's"]
        [trim(' a '), ltrim(' a '), rtrim('xax', 'x'), TRIM(LEADING 'H' FROM s)] => ["a","a ","xa","éllo"]
        [substring(s, 2, 2), substr(s, -2), SUBSTRING(s FROM 4), substr(s, 9)] => ["él","lo","lo",""]
        [left(s, 2), right(s, 4), right(s, 0), left(s, -1)] => ["Hé","éllo","",""]
        [s || i + 1, s || nil, concat(s, nil, d)] => ["Héllo8",null,"Héllo2.50"]
        [concat_ws('-', 1, nil, 2), concat_ws(nil, 1)] => ["1-2",null]
        [replace(s, 'l', 'LL'), replace(s, '', 'x')] => ["HéLLLLo","Héllo"]
        [split(s, 'l'), split('ab', ''), split(s, 'l')[3]] => [["Hé","","o"],["a","b"],"o"]
        [split_part(s, 'l', 1), split_part(s, 'l', -1), split_part(s, 'l', 4)] => ["Hé","o",""]
        [starts_with(s, 'Hé'), ends_with(s, 'l'), upper(nil)] => [true,false,null]
        [lpad(s, 8, 'ab'), rpad(s, 6), lpad(s, 2, 'x'), lpad(s, 9, '')] => ["abaHéllo","Héllo ","Hé","Héllo"]
        [s LIKE 'H_l%', s LIKE 'h%', s ILIKE 'hÉ%', s NOT LIKE 'H.*', s LIKE s] => [true,false,true,true,true]
        ['5%' LIKE '5!%' ESCAPE '!', '55' LIKE '5!%' ESCAPE '!', nil LIKE 'a'] => [true,false,null]
        [regexp_like(s, 'l+'), regexp_extract(s, 'l+'), regexp_extract(s, '\d')] => [true,"ll",null]
        [regexp_extract(s, '(.)l', 1), regexp_replace(s, '(l)', '<$1>')] => ["é","Hé<l><l>o"]
        lower(i) => !`lower` takes text, not the number `7`
        left(s, d) => !not a whole number
        lpad(s, big) => !4 MiB
        lpad(s, 3000000, 'é') => !4 MiB
        replace(lpad(s, 9000), ' ', lpad(s, 9000)) => !4 MiB
        regexp_replace(lpad(s, 9000), ' ', lpad(s, 9000)) => !4 MiB
        lpad(s, 3000000) || lpad(s, 3000000) => !4 MiB
        regexp_like(s, s || '(') => !unclosed group
        "#,
    );
}

#[test]
fn times() {
    assert_results(
        r#"
        [at::timestamp, from_unixtime(ms), unix_timestamp(at)] => [1706693415250,1706693415250,1706693415250]
        [at > TIMESTAMP '2024-01-31 09:30:00', ms = at::timestamp] => [true,true]
        at::timestamp - TIMESTAMP '2024-01-31 09:30:00' => 15250
        [ms + INTERVAL '1' SECOND - ms, INTERVAL 2 MINUTES, INTERVAL '1 hour 1 second'] => [1000,120000,3601000]
        (at + INTERVAL '1' MONTH)::text => "2024-02-29T09:30:15.25Z"
        (INTERVAL '1' DAY + at - INTERVAL '2' YEAR)::text => "2022-02-01T09:30:15.25Z"
        timestampdiff(MINUTE, at, '2024-01-31 09:32:15') => 1
        timestampdiff('minutes', '2024-01-31 09:32:15', ms) => -1
        [timestampdiff(MONTH, at, '2024-03-31'), timestampdiff(Years, at, '1960-06-01')] => [1,-63]
        timestampadd(HOUR, -1, ms) => 1706689815250
        [date_trunc('week', at)::text, date_trunc(QUARTER, '2024-06-30')::text] => ["2024-01-29T00:00:00Z","2024-04-01T00:00:00Z"]
        [year(at), month(at), day(at), hour(ms), minute(ms), second(ms), dayofweek(at)] => [2024,1,31,9,30,15,4]
        [EXTRACT(HOUR FROM at), EXTRACT(DOW FROM at), EXTRACT(EPOCH FROM at)] => [9,3,1706693415]
        format_timestamp(ms, 'yyyy-MM-dd''T''HH:mm:ss.SSS') => "2024-01-31T09:30:15.250"
        format_timestamp(at, '%d %b %Y') => "31 Jan 2024"
        parse_timestamp('01/02/2024', 'dd/MM/yyyy') = '2024-02-01' => true
        parse_timestamp('1970-01-01 01:00:00.250 +0100', 'yyyy-MM-dd HH:mm:ss.SSS Z') => 250
        format_timestamp(at, 'HH:mm XXX', 'Asia/Kolkata') => "15:00 +05:30"
        parse_timestamp('2024-07-01 12', 'yyyy-MM-dd HH', 'Europe/Lisbon')::text => "2024-07-01T11:00:00Z"
        convert_tz('2024-03-20 12:00:00', 'America/New_York', 'Europe/Paris')::text => "2024-03-20T17:00:00Z"
        convert_tz(at, 'UTC', s) => !not a time zone
        parse_timestamp('1970-01-01T00:00:05Z', 'yyyy-MM-dd''T''HH:mm:ssX', 'Asia/Tokyo') => 5000
        parse_timestamp('1970-01-01T01:00:05+01', 'yyyy-MM-dd''T''HH:mm:ssX') => 5000
        format_timestamp(at, 'HH:mmXXX') => "09:30Z"
        regexp_replace('12-34', '([0-9]+)-([0-9]+)', '$2_$1x$$1') => "34_12x$1"
        hour(nil) => null
        hour(s) => !not a valid date
        hour(big) => !outside the years
        timestampadd(YEAR, big, ms) => !too far from 1970
        parse_timestamp(s, '%Y-%m-%d') => !does not fit
        "#,
    );
}

#[test]
fn guests() {
    assert_results(
        r#"
        echo_back(s) => "Héllo"
        "echo-back"(i, d + 1) => [7,3.50]
        ECHO_BACK(*).o.p.q => 100
        [echo_back(), echo_back(nil)] => [[],null]
        garble(i) => !the answer of `garble`
        "#,
    );
    assert!(eval("1 + trap(i)").unwrap_err().is::<Trap>());
    assert_eq!(
        compile(select("[trap(1), echo_back(trap(2))]"), &JSON).unwrap().called_scalars(),
        [0, 2]
    );
    for name in ["trim", "sum", "lower", "position"] {
        let functions = [GuestSignature { name: name.into(), is_aggregator: false }];
        let projection = Projection::compile(select(&format!("{name}(1)")), &JSON, &functions);
        assert_eq!(projection.unwrap().called_scalars(), [0]);
    }
}
