//! Reads a type as ksqlDB spells it.

use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::{Columns, MAX_PRECISION, Type, count_part};
use crate::diagnostic::excerpt;

struct TypeParser<'a> {
    rest: &'a [TokenWithSpan],
    /// Whether the next token is a `>>` whose first `>` has already closed a type.
    is_inside_shift: bool,
    /// How many types have been read, for the limit on a type's parts.
    parts: usize,
}

impl Type {
    /// Reads the type at the start of some tokens, which hold no white space. Also returns how many tokens it took.
    pub fn read(tokens: &[TokenWithSpan]) -> Result<(Self, usize)> {
        let mut parser = TypeParser { rest: tokens, is_inside_shift: false, parts: 0 };
        let kind = parser.parse_type(1)?;
        ensure!(!parser.is_inside_shift, "the type has one `>` too many");
        Ok((kind, tokens.len() - parser.rest.len()))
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

impl<'a> TypeParser<'a> {
    fn peek(&self) -> &'a Token {
        self.rest.first().map_or(&Token::EOF, |first| &first.token)
    }

    /// Takes the next token if it is the wanted one.
    fn take(&mut self, wanted: &Token) -> bool {
        let is_next = self.rest.first().is_some_and(|first| first.token == *wanted);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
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

    /// Takes the `>` that closes a type. The tokenizer reads `>>` as one token, which closes two types.
    fn close(&mut self) -> Result<()> {
        if *self.peek() != Token::ShiftRight {
            return self.expect(&Token::Gt);
        }
        if self.is_inside_shift {
            self.rest = &self.rest[1..];
        }
        self.is_inside_shift = !self.is_inside_shift;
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

    fn parse_type(&mut self, depth: usize) -> Result<Type> {
        count_part(depth, &mut self.parts)?;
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
            "TIMESTAMP" => Type::Timestamp(self.digits_of_second()?),
            "TIME" => Type::Time(self.digits_of_second()?),
            "ANY" => Type::Any,
            "DATE" => Type::Date,
            "ARRAY" | "MAP" | "STRUCT" => {
                self.expect(&Token::Lt)?;
                let kind = match &*name {
                    "ARRAY" => Type::Array(self.parse_type(depth + 1)?.into()),
                    "MAP" => Type::Map(self.map(depth + 1)?.into()),
                    _ => Type::Struct(self.fields(depth + 1)?),
                };
                self.close()?;
                kind
            }
            _ => bail!(
                "the type {} is not supported; use BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL(p, s), \
                 VARCHAR, BYTES, TIMESTAMP, DATE, TIME, ARRAY<…>, MAP<VARCHAR, …> or STRUCT<…>",
                excerpt(&name)
            ),
        })
    }

    fn digits_of_second(&mut self) -> Result<u8> {
        if !self.take(&Token::LParen) {
            return Ok(3);
        }
        let digits = self.number()?;
        ensure!(
            [3, 6, 9].contains(&digits),
            "a time has 3, 6 or 9 digits of a second, not {digits}"
        );
        self.expect(&Token::RParen)?;
        Ok(digits as u8)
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

    /// Reads the inside of `MAP<…>`, and returns the type of its values.
    fn map(&mut self, depth: usize) -> Result<Type> {
        let key = self.parse_type(depth)?;
        ensure!(key == Type::Text, "a MAP with {key} keys is not supported; make them VARCHAR");
        self.expect(&Token::Comma)?;
        self.parse_type(depth)
    }

    fn fields(&mut self, depth: usize) -> Result<Columns> {
        let mut fields = Columns::new();
        while fields.is_empty() || self.take(&Token::Comma) {
            let name = self.word()?;
            ensure!(
                fields.iter().all(|(earlier, _)| earlier != name),
                "the STRUCT has {} twice",
                excerpt(name)
            );
            fields.push((name.to_owned(), self.parse_type(depth)?));
        }
        Ok(fields)
    }
}
