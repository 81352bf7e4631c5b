//! Decides how much of a mangled name is safe to give to the demangler.
//!
//! The demangler backtracks, so a name of 100 bytes can keep it busy for years. This scanner never
//! backtracks. It accepts the part of the Itanium grammar that kernels' names use. In that part the
//! demangler reads a nested list at most twice, so the scanner can add up the worst cost.

/// The most types that the demangler may have to read, which takes it some milliseconds.
const MAX_COST: u32 = 1 << 14;
/// The most pointers and qualifiers on one type.
const MAX_MODIFIERS: usize = 8;

/// Returns the start of `id` up to the end of its function's name, if that is safe to demangle.
pub fn simple_name(id: &str) -> Option<&str> {
    let mut scanner = Scanner::new(id)?;
    scanner.name()?;
    id.get(..id.len() - scanner.rest.len())
}

/// Returns the mangled name of the template that `id` is an instance of, without its arguments.
pub fn template_name(id: &str) -> Option<String> {
    let mut scanner = Scanner::new(id)?;
    let end = if scanner.take("N") { "E" } else { "" };
    scanner.take("St");
    while !scanner.rest.starts_with(b"I") {
        scanner.identifier()?;
    }
    Some(id.get(..id.len() - scanner.rest.len())?.to_owned() + end)
}

/// Each method that returns an `Option` reads one part of the grammar, or returns `None`.
struct Scanner<'a> {
    rest: &'a [u8],
    /// How many times the demangler may read what is at the present depth.
    readings: u32,
    cost: u32,
}

impl<'a> Scanner<'a> {
    fn new(id: &'a str) -> Option<Self> {
        Some(Self { rest: id.strip_prefix("_Z")?.as_bytes(), readings: 1, cost: 0 })
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_one_of(&mut self, letters: &str) -> bool {
        self.rest.split_first().is_some_and(|(first, rest)| {
            let is_wanted = letters.as_bytes().contains(first);
            self.rest = if is_wanted { rest } else { self.rest };
            is_wanted
        })
    }

    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) =
            self.rest.split_at(self.rest.iter().take_while(|it| is_wanted(it)).count());
        self.rest = rest;
        taken
    }

    /// Reads items up to an `E`, one level deeper.
    fn list(&mut self, item: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.readings *= 2;
        while !self.take("E") {
            self.cost = Some(self.cost + self.readings).filter(|&cost| cost <= MAX_COST)?;
            item(self)?;
        }
        self.readings /= 2;
        Some(())
    }

    /// Reads an optional number in base 36, and the `_` that ends it.
    fn index(&mut self) -> Option<()> {
        self.take_while(|it| it.is_ascii_digit() || it.is_ascii_uppercase());
        self.take("_").then_some(())
    }

    fn identifier(&mut self) -> Option<()> {
        // `L` marks internal linkage, and `B` an ABI tag.
        self.take_one_of("LB");
        let length = str::from_utf8(self.take_while(u8::is_ascii_digit)).ok()?.parse().ok()?;
        self.rest = self.rest.get(length..)?;
        Some(())
    }

    fn name(&mut self) -> Option<()> {
        if self.take("N") {
            self.take_while(|it| b"rVKRO".contains(it));
            while !self.take("E") {
                self.component()?;
            }
            return Some(());
        }
        if self.take("Z") {
            // A local name is its function's name and parameters, and then its own name.
            self.list(Self::a_type)?;
            if self.rest.starts_with(b"Z") {
                return None;
            }
            self.name()?;
            if self.take("_") {
                self.take_one_of("0123456789");
            }
            return Some(());
        }
        self.take("St");
        self.component()?;
        while self.rest.starts_with(b"B") {
            self.identifier()?;
        }
        if self.take("I") { self.list(Self::argument) } else { Some(()) }
    }

    fn component(&mut self) -> Option<()> {
        if self.take("I") {
            self.list(Self::argument)
        } else if self.take("Ul") {
            self.list(Self::a_type)?;
            self.index()
        } else if self.take("S") {
            if self.take_one_of("tabsiod") { Some(()) } else { self.index() }
        } else if self.take("T") || self.take("Ut") {
            self.index()
        } else if self.take("cl") || self.take("M") {
            Some(())
        } else {
            self.identifier()
        }
    }

    fn argument(&mut self) -> Option<()> {
        if self.take("J") {
            self.list(Self::argument)
        } else if self.take("XadL_Z") {
            // The address of a function.
            self.list(Self::a_type)?;
            self.take("E").then_some(())
        } else if self.take("L") {
            self.readings *= 2;
            self.a_type()?;
            self.readings /= 2;
            self.take_while(|it| it.is_ascii_digit() || it.is_ascii_lowercase());
            self.take("E").then_some(())
        } else {
            self.a_type()
        }
    }

    fn a_type(&mut self) -> Option<()> {
        for _ in 0..MAX_MODIFIERS {
            if self.take("A") {
                self.index()?;
            } else if !self.take_one_of("PROKVrC") && !self.take("Dp") {
                return self.plain_type();
            }
        }
        None
    }

    fn plain_type(&mut self) -> Option<()> {
        if self.take_one_of("vwbcahstijlmxynofdegz") {
            Some(())
        } else if self.take("DF") {
            self.take_while(u8::is_ascii_digit);
            self.take_one_of("_b").then_some(())
        } else if self.take("D") {
            self.take_one_of("hnisua").then_some(())
        } else if self.take("F") {
            self.list(Self::a_type)
        } else {
            self.name()
        }
    }
}
