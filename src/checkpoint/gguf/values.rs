//! The numbers, texts and lists of which a GGUF header consists.

/// No list may have more entries. The longest real ones are merges, of which there are 500,000.
const MAX_LIST: usize = 1 << 22;

/// A single value, or one entry of a list.
#[derive(Clone, Copy, Debug)]
pub(super) enum Item<'a> {
    Integer(i128),
    Float(f64),
    Flag(bool),
    Text(&'a [u8]),
}

/// Reads little-endian values. An error completes a sentence about the file.
pub(super) struct Cursor<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

/// What stands before a value's items.
pub(super) struct Form {
    /// The number of the items' type.
    pub kind: u32,
    pub count: usize,
    pub is_list: bool,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], String> {
        let Some(taken) = self.bytes[self.at..].get(..length) else {
            return Err(format!(
                "is truncated or damaged: its header needs {length} bytes at byte {}, and the file \
                 has {} in all",
                self.at,
                self.bytes.len()
            ));
        };
        self.at += length;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        self.take(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn u32(&mut self) -> Result<u32, String> {
        self.array().map(u32::from_le_bytes)
    }

    /// Reads a 64-bit length or offset.
    pub fn size(&mut self) -> Result<usize, String> {
        self.array().map(|it| u64::from_le_bytes(it).try_into().unwrap_or(usize::MAX))
    }

    /// Reads how many of these things there are.
    pub fn count(&mut self, things: &str, most: usize) -> Result<usize, String> {
        match self.size()? {
            count if count <= most => Ok(count),
            count => {
                Err(format!("is damaged: it claims {count} {things}, and {most} is the limit"))
            }
        }
    }

    /// Reads a key or a tensor's name.
    pub fn name(&mut self) -> Result<&'a str, String> {
        let length = self.count("bytes for a name", 1 << 10)?;
        let name = str::from_utf8(self.take(length)?).ok();
        name.filter(|name| !name.contains(char::is_control))
            .ok_or_else(|| format!("is damaged: the name that ends at byte {} is no text", self.at))
    }

    pub fn form(&mut self) -> Result<Form, String> {
        const LIST: u32 = 9;
        Ok(match self.u32()? {
            LIST => {
                let kind = self.u32()?;
                Form { kind, count: self.count("entries for a list", MAX_LIST)?, is_list: true }
            }
            kind => Form { kind, count: 1, is_list: false },
        })
    }

    pub fn item(&mut self, kind: u32) -> Result<Item<'a>, String> {
        Ok(match kind {
            0 => Item::Integer(u8::from_le_bytes(self.array()?).into()),
            1 => Item::Integer(i8::from_le_bytes(self.array()?).into()),
            2 => Item::Integer(u16::from_le_bytes(self.array()?).into()),
            3 => Item::Integer(i16::from_le_bytes(self.array()?).into()),
            4 => Item::Integer(u32::from_le_bytes(self.array()?).into()),
            5 => Item::Integer(i32::from_le_bytes(self.array()?).into()),
            6 => Item::Float(f32::from_le_bytes(self.array()?).into()),
            7 => Item::Flag(self.array()? != [0]),
            8 => {
                let length = self.size()?;
                Item::Text(self.take(length)?)
            }
            10 => Item::Integer(u64::from_le_bytes(self.array()?).into()),
            11 => Item::Integer(i64::from_le_bytes(self.array()?).into()),
            12 => Item::Float(f64::from_le_bytes(self.array()?)),
            _ => {
                let at = self.at;
                return Err(format!(
                    "is damaged: the value at byte {at} has the unknown type {kind}"
                ));
            }
        })
    }
}

/// A type as which an item can be read.
pub(super) trait FromItem<'a>: Sized {
    /// What a message calls a value of this type.
    const NOUN: &'static str;

    fn from_item(item: Item<'a>) -> Option<Self>;
}

/// Sizes stay within 32 bits, so that the product of two cannot overflow.
impl FromItem<'_> for usize {
    const NOUN: &'static str = "a whole number from 0 to 2³² - 1";

    fn from_item(item: Item) -> Option<Self> {
        let Item::Integer(number) = item else { return None };
        u32::try_from(number).ok()?.try_into().ok()
    }
}

impl FromItem<'_> for f32 {
    const NOUN: &'static str = "a finite number";

    fn from_item(item: Item) -> Option<Self> {
        match item {
            Item::Integer(number) => Some(number as f32),
            Item::Float(number) => Some(number as f32).filter(|it| it.is_finite()),
            _ => None,
        }
    }
}

/// A config's 0.22 is stored as the nearest f32. Its shortest decimal form is 0.22 again.
impl FromItem<'_> for f64 {
    const NOUN: &'static str = f32::NOUN;

    fn from_item(item: Item) -> Option<Self> {
        f32::from_item(item)?.to_string().parse().ok()
    }
}

impl FromItem<'_> for bool {
    const NOUN: &'static str = "true or false";

    fn from_item(item: Item) -> Option<Self> {
        match item {
            Item::Flag(flag) => Some(flag),
            Item::Integer(number @ (0 | 1)) => Some(number == 1),
            _ => None,
        }
    }
}

impl<'a> FromItem<'a> for &'a str {
    const NOUN: &'static str = "a text in UTF-8";

    fn from_item(item: Item<'a>) -> Option<Self> {
        let Item::Text(bytes) = item else { return None };
        str::from_utf8(bytes).ok()
    }
}
