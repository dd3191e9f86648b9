//! Parses a `SELECT`.

use sqlparser::tokenizer::Token;

use weir_model::record::time::Millis;

use super::cursor::Cursor;
use crate::JoinKind;
use crate::sql::SqlResult;
use crate::sql::ast::{
    Emit, Expression, Join, Located, Query, RelationRef, SelectItem, Window, Within,
};

const MAX_JOINS: usize = 16;

/// Durations are below this, which is about 8,900 years, so that adding them to times cannot overflow.
const DURATION_LIMIT_MILLIS: u64 = 1 << 48;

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

const USE_JOIN_ON: &str = "write JOIN … ON a.x = b.y";

/// The first words of each clause that is refused, and the help to give.
const UNSUPPORTED_CLAUSES: [(&str, &str); 7] = [
    ("ORDER BY", "a stream has no end to sort by; see TOPK"),
    ("UNION", "create a stream from one query, and INSERT INTO it from the others"),
    ("INTERSECT", "join the two"),
    ("EXCEPT", "use a LEFT JOIN, and keep what has no match"),
    ("OFFSET", "filter by a column"),
    ("CROSS JOIN", USE_JOIN_ON),
    ("NATURAL", USE_JOIN_ON),
];

pub fn query(cursor: &mut Cursor) -> SqlResult<Query> {
    let span = cursor.next_location().span;
    cursor.expect("SELECT")?;
    cursor.refuse(&[("DISTINCT", "use GROUP BY")])?;
    let items = cursor.list(select_item)?;
    cursor.expect("FROM")?;
    let from = relation_ref(cursor)?;
    let mut joins = Vec::new();
    while let Some(join) = join(cursor)? {
        if joins.len() == MAX_JOINS {
            return Err(join.kind.diagnostic(format!("a query has at most {MAX_JOINS} joins")));
        }
        joins.push(join);
    }
    if *cursor.peek(0) == Token::Comma {
        return Err(cursor.next_location().unsupported("a join by comma").with_help(USE_JOIN_ON));
    }
    let window = clause(cursor, "WINDOW", window)?;
    let filter = optional(cursor, "WHERE", Cursor::expression)?;
    let group_by = optional(cursor, "GROUP BY", expressions)?.unwrap_or_default();
    let partition_by = optional(cursor, "PARTITION BY", expressions)?.unwrap_or_default();
    let having = optional(cursor, "HAVING", Cursor::expression)?;
    cursor.refuse(&UNSUPPORTED_CLAUSES)?;
    let emit = clause(cursor, "EMIT", emit)?;
    let limit = clause(cursor, "LIMIT", |cursor| Ok(cursor.number()?.inner))?;
    cursor.refuse(&UNSUPPORTED_CLAUSES)?;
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

/// Parses what follows `words` with `parse`, if those words come next.
fn optional<'a, T>(
    cursor: &mut Cursor<'a>,
    words: &str,
    parse: impl FnOnce(&mut Cursor<'a>) -> SqlResult<T>,
) -> SqlResult<Option<T>> {
    if cursor.accept(words) { parse(cursor).map(Some) } else { Ok(None) }
}

/// Like [`optional`], and gives the result the span of the whole clause.
fn clause<T>(
    cursor: &mut Cursor,
    words: &str,
    parse: impl FnOnce(&mut Cursor) -> SqlResult<T>,
) -> SqlResult<Option<Located<T>>> {
    let start = cursor.next_location();
    let parsed = optional(cursor, words, parse)?;
    Ok(parsed.map(|value| cursor.span_from(&start, value)))
}

fn expressions(cursor: &mut Cursor) -> SqlResult<Vec<Expression>> {
    cursor.list(Cursor::expression)
}

fn emit(cursor: &mut Cursor) -> SqlResult<Emit> {
    if cursor.accept("CHANGES") {
        Ok(Emit::Changes)
    } else if cursor.accept("FINAL") {
        Ok(Emit::Final)
    } else {
        Err(cursor.expected("CHANGES or FINAL"))
    }
}

fn select_item(cursor: &mut Cursor) -> SqlResult<SelectItem> {
    let start = cursor.next_location();
    let source = match (cursor.peek(0), cursor.peek(1), cursor.peek(2)) {
        (Token::Mul, ..) => None,
        (Token::Word(_), Token::Period, Token::Mul) => Some(cursor.name()?.inner),
        (Token::Word(_), Token::Arrow, Token::Mul) => {
            return Err(start.unsupported("selecting `->*`").with_help("name each field"));
        }
        _ => {
            return Ok(SelectItem::Expression {
                expression: cursor.expression()?,
                alias: alias(cursor)?,
            });
        }
    };
    cursor.accept_token(&Token::Period);
    cursor.expect_token(&Token::Mul)?;
    Ok(SelectItem::Wildcard(cursor.span_from(&start, source)))
}

fn alias(cursor: &mut Cursor) -> SqlResult<Option<Located<String>>> {
    let is_bare = matches!(cursor.peek(0), Token::Word(_))
        && !RESERVED.iter().any(|word| cursor.is_next(word));
    if cursor.accept("AS") || is_bare { cursor.name().map(Some) } else { Ok(None) }
}

fn relation_ref(cursor: &mut Cursor) -> SqlResult<RelationRef> {
    if *cursor.peek(0) == Token::LParen {
        return Err(cursor
            .next_location()
            .unsupported("a subquery")
            .with_help("create a stream or a table from it"));
    }
    let name = cursor.name()?;
    Ok(RelationRef { alias: alias(cursor)?.unwrap_or_else(|| name.clone()), name })
}

fn join(cursor: &mut Cursor) -> SqlResult<Option<Join>> {
    let start = cursor.next_location();
    let is_right_join = cursor.is_next("RIGHT");
    let kind = if cursor.accept("LEFT") || cursor.accept("RIGHT") {
        JoinKind::Left
    } else if cursor.accept("FULL") || cursor.is_next("OUTER") {
        JoinKind::Outer
    } else if cursor.accept("INNER") || cursor.is_next("JOIN") {
        JoinKind::Inner
    } else {
        return Ok(None);
    };
    if kind != JoinKind::Inner {
        cursor.accept("OUTER");
    }
    cursor.expect("JOIN")?;
    let kind = cursor.span_from(&start, kind);
    let with = relation_ref(cursor)?;
    let within = clause(cursor, "WITHIN", within)?;
    cursor.refuse(&[("USING", USE_JOIN_ON)])?;
    cursor.expect("ON")?;
    Ok(Some(Join { kind, is_right_join, with, within, on: cursor.expression()? }))
}

fn within(cursor: &mut Cursor) -> SqlResult<Within> {
    let is_pair = cursor.accept_token(&Token::LParen);
    let before = duration(cursor)?;
    let mut after = before;
    if is_pair {
        cursor.expect_token(&Token::Comma)?;
        after = duration(cursor)?;
        cursor.expect_token(&Token::RParen)?;
    }
    Ok(Within { before, after, grace: optional(cursor, "GRACE PERIOD", duration)? })
}

fn window(cursor: &mut Cursor) -> SqlResult<Window> {
    cursor.refuse(&[("SLIDING", "use HOPPING, or a manifest's `sliding`")])?;
    let is_session = cursor.is_next("SESSION");
    let is_hopping = cursor.is_next("HOPPING");
    if !(cursor.accept("TUMBLING") || cursor.accept("HOPPING") || cursor.accept("SESSION")) {
        return Err(cursor.expected("TUMBLING, HOPPING or SESSION"));
    }
    cursor.expect_token(&Token::LParen)?;
    if !is_session {
        cursor.expect("SIZE")?;
    }
    let mut window = Window { size: duration(cursor)?, advance: None, is_session, grace: None };
    if is_hopping {
        cursor.expect_token(&Token::Comma)?;
        cursor.expect("ADVANCE BY")?;
        window.advance = Some(duration(cursor)?);
    }
    if cursor.accept_token(&Token::Comma) {
        cursor.refuse(&[(
            "RETENTION",
            "a window is kept until its GRACE PERIOD ends, so set that",
        )])?;
        cursor.expect("GRACE PERIOD")?;
        window.grace = Some(duration(cursor)?);
    }
    cursor.expect_token(&Token::RParen)?;
    Ok(window)
}

/// Parses a duration such as `10 SECONDS`.
fn duration(cursor: &mut Cursor) -> SqlResult<Millis> {
    let count = cursor.number()?;
    match count.checked_mul(unit_millis(cursor)?) {
        Some(millis) if millis < DURATION_LIMIT_MILLIS => Ok(millis.cast_signed()),
        _ => Err(count.diagnostic("this is longer than thousands of years")),
    }
}

/// Parses a unit of time, and returns its length in milliseconds.
fn unit_millis(cursor: &mut Cursor) -> SqlResult<u64> {
    const UNITS: [(&str, u64); 5] = [
        ("MILLISECOND", 1),
        ("SECOND", 1000),
        ("MINUTE", 60_000),
        ("HOUR", 3_600_000),
        ("DAY", 86_400_000),
    ];
    for (name, millis) in UNITS {
        if cursor.accept(name) || cursor.accept(&format!("{name}S")) {
            return Ok(millis);
        }
    }
    Err(cursor.expected("MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS"))
}

/// Parses a property whose value is a duration, such as `'10 SECONDS'`.
pub fn duration_property(text: &Located<String>) -> SqlResult<Millis> {
    let read = || {
        let mut cursor = Cursor::new(text).ok()?;
        duration(&mut cursor).ok().filter(|_| *cursor.peek(0) == Token::EOF)
    };
    read().ok_or_else(|| {
        text.diagnostic("this is not a length of time").with_help("write one like '10 SECONDS'")
    })
}
