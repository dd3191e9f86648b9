//! Reads statements. Nothing here recurses, but for the `EXPLAIN` of one; expressions and types have
//! limits of their own.

mod cursor;
mod query;

use sqlparser::tokenizer::Token;

use weir_model::expr::terms::tokenize;

use self::cursor::Cursor;
use super::Outcome;
use super::ast::{At, Create, Definition, Function, IfExists, Statement};
use super::typing::signatures;
pub use query::duration;

const NO_CATALOG: &str = "the file is the whole application, so edit it and deploy it again";
const NO_CONNECT: &str = "run Kafka Connect beside Weir";

const STATEMENTS: [(&str, &str); 17] = [
    ("DESCRIBE FUNCTION", "docs/expressions.md lists the functions"),
    ("DROP", NO_CATALOG),
    ("ALTER", NO_CATALOG),
    ("TERMINATE", "use `weir pause` or `weir delete`"),
    ("PAUSE", "use `weir pause`"),
    ("RESUME", "use `weir resume`"),
    ("PRINT", "use `weir consume`"),
    ("ASSERT", "write a scenario for `weir test`"),
    ("DEFINE", "write the value where it is used"),
    ("UNSET", "SET it to its default"),
    ("RUN SCRIPT", "use `weir deploy`"),
    ("WITH", "create a stream or a table for each part"),
    ("UPDATE", "write a record to the topic"),
    ("DELETE", "write a tombstone to the topic"),
    ("CREATE TYPE", "write the type where it is used"),
    ("CREATE SINK CONNECTOR", NO_CONNECT),
    ("CREATE SOURCE CONNECTOR", NO_CONNECT),
];

/// A text's statements, which are read one at a time since each may declare a function for the next.
pub struct Statements<'a>(Cursor<'a>);

/// Whether what has been typed ends in a semicolon that is not in quotes or a comment, or is empty.
pub fn is_complete(text: &str) -> bool {
    tokenize(text)
        .is_ok_and(|tokens| tokens.last().is_none_or(|last| last.token == Token::SemiColon))
}

impl<'a> Statements<'a> {
    pub(super) fn new(text: &'a str) -> Outcome<Self> {
        Cursor::new(text).map(Self)
    }

    pub(super) fn next(&mut self, functions: &[Function]) -> Outcome<Option<At<Statement>>> {
        let cursor = &mut self.0;
        while cursor.take_sign(&Token::SemiColon) {}
        if *cursor.peek(0) == Token::EOF {
            return Ok(None);
        }
        cursor.functions = signatures(functions);
        let statement = statement(cursor, true)?;
        match cursor.peek(0) {
            Token::SemiColon | Token::EOF => Ok(Some(statement)),
            _ => Err(cursor.expected("`;`")),
        }
    }
}

fn statement(cursor: &mut Cursor, may_explain: bool) -> Outcome<At<Statement>> {
    let start = cursor.here();
    cursor.refuse(&STATEMENTS)?;
    let statement = if cursor.sees("SELECT") {
        Statement::Select(query::query(cursor)?)
    } else if cursor.take("CREATE") {
        create(cursor)?
    } else if cursor.take("INSERT INTO") {
        let target = cursor.name()?;
        if cursor.sees("VALUES") || *cursor.peek(0) == Token::LParen {
            return Err(cursor
                .here()
                .unsupported("INSERT … VALUES")
                .with_help("write records with `weir produce`"));
        }
        cursor.refuse(&[("WITH", "the stream's own properties apply")])?;
        Statement::Insert { target, query: query::query(cursor)? }
    } else if !may_explain {
        Statement::Named(cursor.name()?)
    } else if cursor.take("EXPLAIN") {
        Statement::Explain(statement(cursor, false)?.into())
    } else if cursor.take("SET") {
        let name = cursor.string()?;
        cursor.expect_sign(&Token::Eq)?;
        Statement::Set { name, value: value(cursor)? }
    } else if cursor.take("SHOW") || cursor.take("LIST") {
        let what = cursor.name()?;
        cursor.refuse(&[("EXTENDED", "use DESCRIBE")])?;
        Statement::Show(what)
    } else if cursor.take("DESCRIBE") {
        cursor.take("EXTENDED");
        let name = cursor.name()?;
        cursor.take("EXTENDED");
        Statement::Describe(name)
    } else if cursor.take("EXIT") || cursor.take("QUIT") {
        Statement::Exit
    } else {
        return Err(cursor.expected("a statement, such as CREATE, INSERT INTO or SELECT"));
    };
    Ok(cursor.since(&start, statement))
}

fn create(cursor: &mut Cursor) -> Outcome<Statement> {
    let if_exists = if cursor.take("OR REPLACE") { IfExists::Replace } else { IfExists::Fail };
    if cursor.sees("AGGREGATE") || cursor.sees("FUNCTION") {
        return function(cursor, if_exists).map(Statement::Function);
    }
    let (is_source, is_table) = (cursor.take("SOURCE"), cursor.take("TABLE"));
    cursor.refuse(&[
        ("VIEW", "create a stream or a table"),
        ("MATERIALIZED VIEW", "create a table"),
    ])?;
    if !is_table && !cursor.take("STREAM") {
        return Err(cursor.expected("STREAM, TABLE or FUNCTION"));
    }
    let if_exists = if cursor.take("IF NOT EXISTS") { IfExists::Keep } else { if_exists };
    let (name, mut columns) = (cursor.name()?, Vec::new());
    if cursor.take_sign(&Token::LParen) {
        columns = cursor.list(|cursor| definition(cursor, is_table))?;
        cursor.expect_sign(&Token::RParen)?;
    }
    let (start, mut properties) = (cursor.here(), name.with(Vec::new()));
    if cursor.take("WITH") {
        cursor.expect_sign(&Token::LParen)?;
        let all = cursor.list(property)?;
        cursor.expect_sign(&Token::RParen)?;
        properties = cursor.since(&start, all);
    }
    let query = cursor.take("AS").then(|| query::query(cursor)).transpose()?;
    if let Some(first) = columns.first().filter(|_| query.is_some()) {
        return Err(first
            .name
            .diagnostic("a query gives its own columns")
            .with_help("remove this list"));
    }
    Ok(Statement::Create(Create {
        name,
        is_table,
        is_source,
        if_exists,
        columns,
        properties,
        query,
    }))
}

fn definition(cursor: &mut Cursor, is_table: bool) -> Outcome<Definition> {
    if cursor.sees("PRIMARY KEY") {
        return Err(cursor
            .here()
            .unsupported("PRIMARY KEY (…)")
            .with_help("write PRIMARY KEY after the column's type"));
    }
    let (name, kind, start) = (cursor.name()?, cursor.kind()?, cursor.here());
    let headers = "call header('name') in a query";
    cursor.refuse(&[
        ("HEADERS", headers),
        ("HEADER", headers),
        ("NOT NULL", "every column may be null"),
        ("DEFAULT", "call coalesce in a query"),
    ])?;
    let [own, other] = if is_table { ["PRIMARY KEY", "KEY"] } else { ["KEY", "PRIMARY KEY"] };
    if cursor.take(other) {
        let noun = if is_table { "table" } else { "stream" };
        return Err(cursor
            .since(&start, ())
            .diagnostic(format!("a {noun} has no {other}"))
            .with_help(format!("write {own}")));
    }
    Ok(Definition { name, kind, is_key: cursor.take(own) })
}

fn property(cursor: &mut Cursor) -> Outcome<[At<String>; 2]> {
    let name = cursor.string().or_else(|_| cursor.name())?;
    cursor.expect_sign(&Token::Eq)?;
    Ok([name.with(name.to_uppercase()), value(cursor)?])
}

fn value(cursor: &mut Cursor) -> Outcome<At<String>> {
    cursor.one("text in single quotes, a number, TRUE or FALSE", |token| match token {
        Token::SingleQuotedString(text) | Token::Number(text, _) => Some(text.clone()),
        Token::Word(word) if matches!(&*word.value, "TRUE" | "FALSE") => {
            Some(word.value.to_lowercase())
        }
        _ => None,
    })
}

fn function(cursor: &mut Cursor, if_exists: IfExists) -> Outcome<Function> {
    let is_aggregate = cursor.take("AGGREGATE");
    cursor.take("FUNCTION");
    let if_exists = if cursor.take("IF NOT EXISTS") { IfExists::Keep } else { if_exists };
    let (name, mut takes) = (cursor.name()?, None);
    if cursor.take_sign(&Token::LParen) {
        let argument = |cursor: &mut Cursor| {
            if matches!(cursor.peek(1), Token::Word(_)) {
                cursor.name()?;
            }
            cursor.kind()
        };
        takes = Some(if *cursor.peek(0) == Token::RParen {
            Vec::new()
        } else {
            cursor.list(argument)?
        });
        cursor.expect_sign(&Token::RParen)?;
    }
    cursor.expect("RETURNS")?;
    let returns = cursor.kind()?;
    if cursor.take("LANGUAGE") {
        cursor.expect("WASM")?;
    }
    if !cursor.take("AS") && !cursor.take("FROM") {
        return Err(cursor.expected("AS 'FILE.wasm'"));
    }
    let component = cursor.string()?;
    let export =
        if cursor.take_sign(&Token::Comma) { cursor.string()?.it } else { name.to_lowercase() };
    Ok(Function { name, is_aggregate, if_exists, takes, returns, component, export })
}
