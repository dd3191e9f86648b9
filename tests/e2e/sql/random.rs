//! Random rows and expressions, in what Weir's dialect and DuckDB's have in common.
//!
//! Left out are division by zero, overflow, and rounding a DOUBLE, which are defined differently.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom as _;
use rand::{RngExt as _, SeedableRng as _};
use serde_json::{Value, json};

pub const COLUMNS: &str = "id BIGINT, ts BIGINT, i BIGINT, j BIGINT, m DECIMAL(6, 2), f DOUBLE, s VARCHAR, u VARCHAR, \
                           b BOOLEAN, t TIMESTAMP";

const TEXTS: [&str; 9] = ["", "a", "ab", "Ab", " b ", "a_c", "zoë", "a,b,c", "10"];

/// In these, `$` and a letter stand for any expression of a type. `@` has one in brackets.
fn forms(kind: char) -> &'static str {
    match kind {
        'I' => {
            "@I + @I; @I - @I; @I * @I; @I + @I * @I; @I - @I - @I; -@I; @I / NULLIF($I, 0); @I % NULLIF($I, 0); ABS($I); \
             SIGN($I); LENGTH($S); INSTR($S, 'b'); CAST(FLOOR($D) AS BIGINT); CAST(CEIL($F) AS BIGINT); CAST($B AS BIGINT); \
             YEAR($T); MONTH($T); DAY($T); HOUR($T); DAYOFYEAR($T); QUARTER($T); WEEK($T); TRY_CAST($S || '1' || 'x' AS BIGINT)"
        }
        'D' => {
            "@D + @D; @D - @I; @D * 3; @D * 0.5; -@D; ABS($D); ROUND($D, 1); TRUNC($D, 1); FLOOR($D); CAST($I AS DECIMAL(18, 2))"
        }
        'F' => {
            "@F + @F; @F - @I; @F * @F; @F * @D; @F / NULLIF($F, 0); @I / NULLIF($F, 0); ABS($F); SQRT(ABS($F)); FLOOR($F); \
             CAST($I AS DOUBLE); CAST($D AS DOUBLE); POWER($I, 2)"
        }
        'S' => {
            "@S || @S; CONCAT($S, $S); CONCAT_WS('-', $S, $S); UPPER($S); LOWER($S); TRIM($S); LTRIM($S); REVERSE($S); \
             SUBSTRING($S, 2); SUBSTRING($S, 1, 2); LEFT($S, 2); RIGHT($S, 1); REPLACE($S, 'a', $S); LPAD($S, 4, '.'); \
             RPAD($S, 2, 'xy'); CAST($I AS VARCHAR); CAST($B AS VARCHAR); CAST(m AS VARCHAR)"
        }
        'B' => {
            "@I < @I; @I = @I; @D >= @I; @D <> @D; @F > @I; @F <= @F; @S < @S; @S = @S; @T > @T; @B = @B; @B AND @B; @B OR @B; \
             NOT @B; @B OR @B AND NOT @B; @I IS NULL; @S IS NOT NULL; @B IS TRUE; @I IS DISTINCT FROM @I; \
             @I BETWEEN @I AND @I; @D NOT BETWEEN -1.5 AND @I; @I IN (1, $I, $I); @S NOT IN ('a', $S); @S LIKE 'a%'; \
             @S NOT LIKE '_b%'; @S ILIKE '%B%'; STARTS_WITH($S, $S)"
        }
        _ => {
            "@T + INTERVAL '1' MONTH; @T - INTERVAL '36' HOUR; CAST(DATE_TRUNC('month', $T) AS TIMESTAMP); DATE_TRUNC('hour', $T)"
        }
    }
}

/// For every type, which `X` stands for.
const CHOICES: &str = "CASE WHEN $B THEN $X ELSE $X END; CASE WHEN $B THEN $X WHEN $B THEN $X END; \
                       CASE @I WHEN 1 THEN $X ELSE $X END; COALESCE($X, $X); NULLIF($X, $X); GREATEST($X, $X); LEAST($X, $X)";

pub struct Random(pub StdRng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    /// One of a list that has `; ` between its items.
    pub fn pick<'a>(&mut self, list: &'a str) -> &'a str {
        Vec::from_iter(list.split("; ")).choose(&mut self.0).unwrap()
    }

    /// A value for each of [`COLUMNS`].
    pub fn row(&mut self, id: i64) -> Value {
        let mut number = |most: i64| self.0.random_range(-most..=most);
        let mut row = json!({
            "id": id,
            "ts": id * 1000 + 3000 + number(3000),
            "i": number(20),
            "j": number(3),
            "m": number(2000) as f64 / 100.0,
            "f": number(40) as f64 / 4.0,
            "s": TEXTS[(number(4) + 4) as usize],
            "u": TEXTS[(number(1) + 2) as usize],
            "b": number(5) > 0,
            "t": 1_700_000_000_000 + number(100_000_000_000),
        });
        let nullable = row.as_object_mut().unwrap().values_mut().skip(2);
        nullable.filter(|_| self.0.random_bool(0.12)).for_each(|value| *value = Value::Null);
        row
    }

    /// Replaces each `$X` and `@X` with an expression that is at most so deep.
    pub fn fill(&mut self, form: &str, depth: usize) -> String {
        let (mut text, mut characters) = (String::new(), form.chars());
        while let Some(character) = characters.next() {
            match character {
                '$' => text += &self.expression(characters.next().unwrap(), depth),
                '@' => text += &format!("({})", self.expression(characters.next().unwrap(), depth)),
                plain => text.push(plain),
            }
        }
        text
    }

    fn expression(&mut self, kind: char, depth: usize) -> String {
        let form = match (self.0.random_range(0..10), kind) {
            (..6, _) if depth > 0 => self.pick(forms(kind)).to_owned(),
            (..8, _) if depth > 0 => self.pick(CHOICES).replace("$X", &format!("${kind}")),
            (_, 'I') => self.pick("i; i; j; j; id; 0; 2; 7").into(),
            (_, 'D') => self.pick("m; m; m; 1.25; 0.5").into(),
            (_, 'F') => self.pick("f; f; f; 25e-1").into(),
            (_, 'S') => self.pick("s; s; u; 'a'; 'it''s'; ''").into(),
            (_, 'B') => self.pick("b; b; j > 0; TRUE").into(),
            _ => self.pick("t; t; TIMESTAMP '2024-01-31 09:30:00'").into(),
        };
        self.fill(&form, depth.saturating_sub(1))
    }
}
