//! Parses SQL statements. `query` parses a `SELECT`, and `cursor` steps through the tokens.
//!
//! The only recursion here is one level for `EXPLAIN`. Expressions and types have depth limits of their own.

mod cursor;
mod query;

use sqlparser::tokenizer::Token;

use weir_model::expr::terms::tokenize;

use self::cursor::Cursor;
use super::SqlResult;
use super::ast::{
    ColumnDefinition, CreateFunction, CreateRelation, IfExists, Located, Property, Statement,
};
use super::catalog::noun;
use super::typing::signatures;

pub use query::duration_property;

const EDIT_THE_FILE: &str = "the file is the whole application, so edit it and deploy it again";
const USE_CONNECT: &str = "run Kafka Connect beside Weir";

/// The first words of each statement that is refused, and the help to give.
const UNSUPPORTED_STATEMENTS: [(&str, &str); 17] = [
    ("DESCRIBE FUNCTION", "docs/expressions.md lists the functions"),
    ("DROP", EDIT_THE_FILE),
    ("ALTER", EDIT_THE_FILE),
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
    ("CREATE SINK CONNECTOR", USE_CONNECT),
    ("CREATE SOURCE CONNECTOR", USE_CONNECT),
];

/// The statements of a text. They are parsed one at a time, since each may declare a function for the next.
pub struct Statements<'a>(Cursor<'a>);

/// Whether a shell's input is empty, or ends in a semicolon that is outside quotes and comments.
pub fn is_complete(text: &str) -> bool {
    tokenize(text)
        .is_ok_and(|tokens| tokens.last().is_none_or(|last| last.token == Token::SemiColon))
}

impl<'a> Statements<'a> {
    pub(super) fn new(text: &'a str) -> SqlResult<Self> {
        Cursor::new(text).map(Self)
    }

    pub(super) fn next(
        &mut self,
        functions: &[CreateFunction],
    ) -> SqlResult<Option<Located<Statement>>> {
        let cursor = &mut self.0;
        while cursor.accept_token(&Token::SemiColon) {}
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

/// Parses one statement. `is_top_level` is false after `EXPLAIN`, where a bare name is allowed too.
fn statement(cursor: &mut Cursor, is_top_level: bool) -> SqlResult<Located<Statement>> {
    let start = cursor.next_location();
    cursor.refuse(&UNSUPPORTED_STATEMENTS)?;
    let statement = if cursor.is_next("SELECT") {
        Statement::Select(query::query(cursor)?)
    } else if cursor.accept("CREATE") {
        create(cursor)?
    } else if cursor.accept("INSERT INTO") {
        let target = cursor.name()?;
        if cursor.is_next("VALUES") || *cursor.peek(0) == Token::LParen {
            return Err(cursor
                .next_location()
                .unsupported("INSERT … VALUES")
                .with_help("write records with `weir produce`"));
        }
        cursor.refuse(&[("WITH", "the stream's own properties apply")])?;
        Statement::Insert { target, query: query::query(cursor)? }
    } else if !is_top_level {
        Statement::Name(cursor.name()?)
    } else if cursor.accept("EXPLAIN") {
        Statement::Explain(statement(cursor, false)?.into())
    } else if cursor.accept("SET") {
        let name = cursor.string()?;
        cursor.expect_token(&Token::Eq)?;
        Statement::Set { name, value: value(cursor)? }
    } else if cursor.accept("SHOW") || cursor.accept("LIST") {
        let what = cursor.name()?;
        cursor.refuse(&[("EXTENDED", "use DESCRIBE")])?;
        Statement::Show(what)
    } else if cursor.accept("DESCRIBE") {
        cursor.accept("EXTENDED");
        let name = cursor.name()?;
        cursor.accept("EXTENDED");
        Statement::Describe(name)
    } else if cursor.accept("EXIT") || cursor.accept("QUIT") {
        Statement::Exit
    } else {
        return Err(cursor.expected("a statement, such as CREATE, INSERT INTO or SELECT"));
    };
    Ok(cursor.span_from(&start, statement))
}

fn create(cursor: &mut Cursor) -> SqlResult<Statement> {
    let if_exists = if cursor.accept("OR REPLACE") { IfExists::Replace } else { IfExists::Fail };
    if cursor.is_next("AGGREGATE") || cursor.is_next("FUNCTION") {
        return function(cursor, if_exists).map(Statement::CreateFunction);
    }
    let is_source = cursor.accept("SOURCE");
    let is_table = cursor.accept("TABLE");
    cursor.refuse(&[
        ("VIEW", "create a stream or a table"),
        ("MATERIALIZED VIEW", "create a table"),
    ])?;
    if !is_table && !cursor.accept("STREAM") {
        return Err(cursor.expected("STREAM, TABLE or FUNCTION"));
    }
    let if_exists = if cursor.accept("IF NOT EXISTS") { IfExists::Keep } else { if_exists };
    let name = cursor.name()?;
    let mut columns = Vec::new();
    if cursor.accept_token(&Token::LParen) {
        columns = cursor.list(|cursor| column_definition(cursor, is_table))?;
        cursor.expect_token(&Token::RParen)?;
    }
    let start = cursor.next_location();
    // With no WITH, a diagnostic about the properties is shown at the name.
    let mut properties = name.with_value(Vec::new());
    if cursor.accept("WITH") {
        cursor.expect_token(&Token::LParen)?;
        let all = cursor.list(property)?;
        cursor.expect_token(&Token::RParen)?;
        properties = cursor.span_from(&start, all);
    }
    let query = if cursor.accept("AS") { Some(query::query(cursor)?) } else { None };
    if query.is_some()
        && let Some(first) = columns.first()
    {
        return Err(first
            .name
            .diagnostic("a query gives its own columns")
            .with_help("remove this list"));
    }
    Ok(Statement::Create(CreateRelation {
        name,
        is_table,
        is_source,
        if_exists,
        columns,
        properties,
        query,
    }))
}

fn column_definition(cursor: &mut Cursor, is_table: bool) -> SqlResult<ColumnDefinition> {
    if cursor.is_next("PRIMARY KEY") {
        return Err(cursor
            .next_location()
            .unsupported("PRIMARY KEY (…)")
            .with_help("write PRIMARY KEY after the column's type"));
    }
    let name = cursor.name()?;
    let kind = cursor.data_type()?;
    let start = cursor.next_location();
    let headers_help = "call header('name') in a query";
    cursor.refuse(&[
        ("HEADERS", headers_help),
        ("HEADER", headers_help),
        ("NOT NULL", "every column may be null"),
        ("DEFAULT", "call coalesce in a query"),
    ])?;
    let [key_words, wrong_key_words] =
        if is_table { ["PRIMARY KEY", "KEY"] } else { ["KEY", "PRIMARY KEY"] };
    if cursor.accept(wrong_key_words) {
        let noun = noun(is_table);
        return Err(cursor
            .span_from(&start, ())
            .diagnostic(format!("a {noun} has no {wrong_key_words}"))
            .with_help(format!("write {key_words}")));
    }
    Ok(ColumnDefinition { name, kind, is_key: cursor.accept(key_words) })
}

fn property(cursor: &mut Cursor) -> SqlResult<Property> {
    let name = cursor.string().or_else(|_| cursor.name())?;
    cursor.expect_token(&Token::Eq)?;
    Ok(Property { name: name.with_value(name.to_uppercase()), value: value(cursor)? })
}

/// Parses the value of a property or a setting, as text.
fn value(cursor: &mut Cursor) -> SqlResult<Located<String>> {
    cursor.expect_with("text in single quotes, a number, TRUE or FALSE", |token| match token {
        Token::SingleQuotedString(text) | Token::Number(text, _) => Some(text.clone()),
        Token::Word(word) if matches!(&*word.value, "TRUE" | "FALSE") => {
            Some(word.value.to_lowercase())
        }
        _ => None,
    })
}

fn function(cursor: &mut Cursor, if_exists: IfExists) -> SqlResult<CreateFunction> {
    let is_aggregate = cursor.accept("AGGREGATE");
    cursor.accept("FUNCTION");
    let if_exists = if cursor.accept("IF NOT EXISTS") { IfExists::Keep } else { if_exists };
    let name = cursor.name()?;
    let mut parameters = None;
    if cursor.accept_token(&Token::LParen) {
        let parameter = |cursor: &mut Cursor| {
            // A parameter may have a name before its type, which is ignored.
            if matches!(cursor.peek(1), Token::Word(_)) {
                cursor.name()?;
            }
            cursor.data_type()
        };
        parameters = Some(if *cursor.peek(0) == Token::RParen {
            Vec::new()
        } else {
            cursor.list(parameter)?
        });
        cursor.expect_token(&Token::RParen)?;
    }
    cursor.expect("RETURNS")?;
    let returns = cursor.data_type()?;
    if cursor.accept("LANGUAGE") {
        cursor.expect("WASM")?;
    }
    if !cursor.accept("AS") && !cursor.accept("FROM") {
        return Err(cursor.expected("AS 'FILE.wasm'"));
    }
    let component = cursor.string()?;
    let export = if cursor.accept_token(&Token::Comma) {
        cursor.string()?.inner
    } else {
        name.to_lowercase()
    };
    Ok(CreateFunction { name, is_aggregate, if_exists, parameters, returns, component, export })
}
