//! Reads a type as ksqlDB spells it.

use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{Columns, MAX_PRECISION, Type, check_room};
use crate::diagnostic::excerpt;

struct Reader<'a> {
    rest: &'a [TokenWithSpan],
    /// Half of a `>>` has been taken.
    is_halfway: bool,
    parts: usize,
}

impl Type {
    /// Reads the type that some tokens, without white space, begin with. Returns how many it has.
    pub fn read(tokens: &[TokenWithSpan]) -> Result<(Self, usize)> {
        let mut reader = Reader { rest: tokens, is_halfway: false, parts: 0 };
        let kind = reader.kind(1)?;
        ensure!(!reader.is_halfway, "the type has one `>` too many");
        Ok((kind, tokens.len() - reader.rest.len()))
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location()?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let (kind, used) = Self::read(&tokens)?;
        ensure!(used == tokens.len(), "{} has more than a type", excerpt(text));
        Ok(kind)
    }
}

impl<'a> Reader<'a> {
    fn peek(&self) -> &'a Token {
        self.rest.first().map_or(&Token::EOF, |first| &first.token)
    }

    fn take(&mut self, wanted: &Token) -> bool {
        self.rest.first().is_some_and(|first| first.token == *wanted)
            && self.rest.split_off_first().is_some()
    }

    fn expected(&self, what: &str) -> Error {
        match self.peek() {
            Token::EOF => anyhow!("expected {what} in the type, but found the end"),
            found => {
                anyhow!("expected {what} in the type, but found {}", excerpt(&found.to_string()))
            }
        }
    }

    fn expect(&mut self, wanted: &Token) -> Result<()> {
        ensure!(self.take(wanted), self.expected(&format!("`{wanted}`")));
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if *self.peek() != Token::ShiftRight {
            return self.expect(&Token::Gt);
        }
        self.is_halfway ^= true;
        self.rest = &self.rest[usize::from(!self.is_halfway)..];
        Ok(())
    }

    fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        self.rest = &self.rest[1..];
        Ok(&word.value)
    }

    fn number(&mut self) -> Result<u32> {
        let number = self.peek().to_string().parse().map_err(|_| self.expected("a number"))?;
        self.rest = &self.rest[1..];
        Ok(number)
    }

    fn kind(&mut self, depth: usize) -> Result<Type> {
        check_room(depth, &mut self.parts)?;
        let name = self.word()?.to_uppercase();
        Ok(match &*name {
            "BOOLEAN" => Type::Boolean,
            "INT" | "INTEGER" => Type::Int,
            "BIGINT" => Type::BigInt,
            "DOUBLE" => Type::Double,
            "DECIMAL" => self.decimal()?,
            "VARCHAR" | "STRING" if *self.peek() == Token::LParen => {
                bail!("a length for {name} is not supported; leave it out")
            }
            "VARCHAR" | "STRING" => Type::Text,
            "BYTES" => Type::Bytes,
            "TIMESTAMP" => Type::Timestamp,
            "DATE" => Type::Date,
            "ARRAY" | "MAP" | "STRUCT" => {
                self.expect(&Token::Lt)?;
                let kind = match &*name {
                    "ARRAY" => Type::Array(self.kind(depth + 1)?.into()),
                    "MAP" => Type::Map(self.map(depth + 1)?.into()),
                    _ => Type::Struct(self.fields(depth + 1)?),
                };
                self.close().map(|()| kind)?
            }
            _ => bail!(
                "the type {} is not supported; use BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL(p, s), \
                 VARCHAR, BYTES, TIMESTAMP, DATE, ARRAY<…>, MAP<VARCHAR, …> or STRUCT<…>",
                excerpt(&name)
            ),
        })
    }

    fn decimal(&mut self) -> Result<Type> {
        ensure!(self.take(&Token::LParen), "DECIMAL needs its size; write one like DECIMAL(12, 2)");
        let precision = self.number()?;
        let scale = if self.take(&Token::Comma) { self.number()? } else { 0 };
        self.expect(&Token::RParen)?;
        ensure!(
            (1..=MAX_PRECISION).contains(&precision) && scale <= precision,
            "DECIMAL({precision}, {scale}) is out of range; the precision is from 1 to \
             {MAX_PRECISION}, and the scale at most that"
        );
        Ok(Type::Decimal(precision, scale))
    }

    fn map(&mut self, depth: usize) -> Result<Type> {
        let key = self.kind(depth)?;
        ensure!(key == Type::Text, "a MAP with {key} keys is not supported; make them VARCHAR");
        self.expect(&Token::Comma)?;
        self.kind(depth)
    }

    fn fields(&mut self, depth: usize) -> Result<Columns> {
        let mut fields = Columns::new();
        while fields.is_empty() || self.take(&Token::Comma) {
            let name = self.word()?;
            ensure!(fields.iter().all(|it| it.0 != name), "the STRUCT has {} twice", excerpt(name));
            fields.push((name.to_owned(), self.kind(depth)?));
        }
        Ok(fields)
    }
}
