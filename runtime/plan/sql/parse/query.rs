//! Reads a `SELECT`.

use sqlparser::tokenizer::Token;

use weir_model::record::time::Millis;

use super::cursor::Cursor;
use crate::JoinKind;
use crate::sql::Outcome;
use crate::sql::ast::{At, Emit, Item, Join, Query, Source, Window, Within};

const MAX_JOINS: usize = 16;

/// Words that are never taken for an alias without `AS`.
const RESERVED: [&str; 26] = [
    "FROM",
    "WHERE",
    "GROUP",
    "PARTITION",
    "HAVING",
    "EMIT",
    "LIMIT",
    "WINDOW",
    "WITHIN",
    "ON",
    "USING",
    "JOIN",
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "OUTER",
    "CROSS",
    "NATURAL",
    "ORDER",
    "UNION",
    "INTERSECT",
    "EXCEPT",
    "OFFSET",
    "CREATE",
    "INSERT",
];

const ON_EQUALITY: &str = "write JOIN … ON a.x = b.y";

const CLAUSES: [(&str, &str); 7] = [
    ("ORDER BY", "a stream has no end to sort by; see TOPK"),
    ("UNION", "create a stream from one query, and INSERT INTO it from the others"),
    ("INTERSECT", "join the two"),
    ("EXCEPT", "use a LEFT JOIN, and keep what has no match"),
    ("OFFSET", "filter by a column"),
    ("CROSS JOIN", ON_EQUALITY),
    ("NATURAL", ON_EQUALITY),
];

pub fn query(cursor: &mut Cursor) -> Outcome<Query> {
    let span = cursor.here().span;
    cursor.expect("SELECT")?;
    cursor.refuse(&[("DISTINCT", "use GROUP BY")])?;
    let items = cursor.list(item)?;
    cursor.expect("FROM")?;
    let (from, mut joins) = (source(cursor)?, Vec::new());
    while let Some(join) = join(cursor)? {
        if joins.len() == MAX_JOINS {
            return Err(join.kind.diagnostic(format!("a query has at most {MAX_JOINS} joins")));
        }
        joins.push(join);
    }
    if *cursor.peek(0) == Token::Comma {
        return Err(cursor.here().unsupported("a join by comma").with_help(ON_EQUALITY));
    }
    let window = clause(cursor, "WINDOW", window)?;
    let filter = cursor.take("WHERE").then(|| cursor.expression()).transpose()?;
    let group_by = clause(cursor, "GROUP BY", |cursor| cursor.list(Cursor::expression))?;
    let partition_by = clause(cursor, "PARTITION BY", |cursor| cursor.list(Cursor::expression))?;
    let having = cursor.take("HAVING").then(|| cursor.expression()).transpose()?;
    cursor.refuse(&CLAUSES)?;
    let emit = clause(cursor, "EMIT", |cursor| match () {
        () if cursor.take("CHANGES") => Ok(Emit::Changes),
        () if cursor.take("FINAL") => Ok(Emit::Final),
        () => Err(cursor.expected("CHANGES or FINAL")),
    })?;
    let limit = clause(cursor, "LIMIT", |cursor| Ok(cursor.number()?.it))?;
    cursor.refuse(&CLAUSES)?;
    let [group_by, partition_by] =
        [group_by, partition_by].map(|list| list.map(|list| list.it).unwrap_or_default());
    Ok(Query {
        span,
        items,
        from,
        joins,
        window,
        filter,
        group_by,
        partition_by,
        having,
        emit,
        limit,
    })
}

fn clause<T>(
    cursor: &mut Cursor,
    words: &str,
    read: impl FnOnce(&mut Cursor) -> Outcome<T>,
) -> Outcome<Option<At<T>>> {
    let start = cursor.here();
    let found = cursor.take(words).then(|| read(cursor)).transpose()?;
    Ok(found.map(|it| cursor.since(&start, it)))
}

fn item(cursor: &mut Cursor) -> Outcome<Item> {
    let start = cursor.here();
    let source = match (cursor.peek(0), cursor.peek(1), cursor.peek(2)) {
        (Token::Mul, ..) => None,
        (Token::Word(_), Token::Period, Token::Mul) => Some(cursor.name()?.it),
        (Token::Word(_), Token::Arrow, Token::Mul) => {
            return Err(start.unsupported("selecting `->*`").with_help("name each field"));
        }
        _ => return Ok(Item::One { expression: cursor.expression()?, alias: alias(cursor)? }),
    };
    cursor.take_sign(&Token::Period);
    cursor.expect_sign(&Token::Mul)?;
    Ok(Item::All(cursor.since(&start, source)))
}

fn alias(cursor: &mut Cursor) -> Outcome<Option<At<String>>> {
    let is_bare =
        matches!(cursor.peek(0), Token::Word(_)) && !RESERVED.iter().any(|word| cursor.sees(word));
    (cursor.take("AS") || is_bare).then(|| cursor.name()).transpose()
}

fn source(cursor: &mut Cursor) -> Outcome<Source> {
    if *cursor.peek(0) == Token::LParen {
        return Err(cursor
            .here()
            .unsupported("a subquery")
            .with_help("create a stream or a table from it"));
    }
    let name = cursor.name()?;
    Ok(Source { alias: alias(cursor)?.unwrap_or_else(|| name.clone()), name })
}

fn join(cursor: &mut Cursor) -> Outcome<Option<Join>> {
    let (start, is_mirrored) = (cursor.here(), cursor.sees("RIGHT"));
    let kind = match () {
        () if cursor.take("LEFT") || cursor.take("RIGHT") => JoinKind::Left,
        () if cursor.take("FULL") || cursor.sees("OUTER") => JoinKind::Outer,
        () if cursor.take("INNER") || cursor.sees("JOIN") => JoinKind::Inner,
        () => return Ok(None),
    };
    if kind != JoinKind::Inner {
        cursor.take("OUTER");
    }
    cursor.expect("JOIN")?;
    let (kind, with) = (cursor.since(&start, kind), source(cursor)?);
    let within = clause(cursor, "WITHIN", within)?;
    cursor.refuse(&[("USING", ON_EQUALITY)])?;
    cursor.expect("ON")?;
    Ok(Some(Join { kind, is_mirrored, with, within, on: cursor.expression()? }))
}

fn within(cursor: &mut Cursor) -> Outcome<Within> {
    let is_pair = cursor.take_sign(&Token::LParen);
    let before = length(cursor)?;
    let mut after = before;
    if is_pair {
        cursor.expect_sign(&Token::Comma)?;
        after = length(cursor)?;
        cursor.expect_sign(&Token::RParen)?;
    }
    Ok(Within {
        before,
        after,
        grace: cursor.take("GRACE PERIOD").then(|| length(cursor)).transpose()?,
    })
}

fn window(cursor: &mut Cursor) -> Outcome<Window> {
    cursor.refuse(&[("SLIDING", "use HOPPING, or a manifest's `sliding`")])?;
    let (is_session, is_hopping) = (cursor.sees("SESSION"), cursor.sees("HOPPING"));
    if !["TUMBLING", "HOPPING", "SESSION"].iter().any(|kind| cursor.take(kind)) {
        return Err(cursor.expected("TUMBLING, HOPPING or SESSION"));
    }
    cursor.expect_sign(&Token::LParen)?;
    if !is_session {
        cursor.expect("SIZE")?;
    }
    let mut window = Window { size: length(cursor)?, advance: None, is_session, grace: None };
    if is_hopping {
        cursor.expect_sign(&Token::Comma)?;
        cursor.expect("ADVANCE BY")?;
        window.advance = Some(length(cursor)?);
    }
    while window.grace.is_none() && cursor.take_sign(&Token::Comma) {
        cursor.refuse(&[(
            "RETENTION",
            "a window is kept until its GRACE PERIOD ends, so set that",
        )])?;
        cursor.expect("GRACE PERIOD")?;
        window.grace = Some(length(cursor)?);
    }
    cursor.expect_sign(&Token::RParen).map(|()| window)
}

fn length(cursor: &mut Cursor) -> Outcome<Millis> {
    const UNITS: [(&str, Millis); 5] = [
        ("MILLISECOND", 1),
        ("SECOND", 1000),
        ("MINUTE", 60_000),
        ("HOUR", 3_600_000),
        ("DAY", 86_400_000),
    ];
    let count = cursor.number()?;
    let unit = UNITS.iter().find(|(name, _)| cursor.take(name) || cursor.take(&format!("{name}S")));
    let (_, unit) =
        unit.ok_or_else(|| cursor.expected("MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS"))?;
    let length = count.checked_mul(unit.unsigned_abs()).filter(|&length| length < 1 << 48);
    length
        .map(u64::cast_signed)
        .ok_or_else(|| count.diagnostic("this is longer than thousands of years"))
}

/// Reads a property such as `'10 SECONDS'`.
pub fn duration(text: &At<String>) -> Outcome<Millis> {
    let read = || {
        let mut cursor = Cursor::new(text).ok()?;
        length(&mut cursor).ok().filter(|_| *cursor.peek(0) == Token::EOF)
    };
    read().ok_or_else(|| {
        text.diagnostic("this is not a length of time").with_help("write one like '10 SECONDS'")
    })
}
