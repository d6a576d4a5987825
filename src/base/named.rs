//! Enums whose variants have one name on the command line, in reports and in messages.

/// Declares a public enum with `ALL`, `name`, `AsRef`, `Display` and `FromStr`. Names after a `|`
/// are aliases: `FromStr` accepts them, but they are never printed. The literal after `as` is what
/// an error message calls the enum.
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        pub enum $enum:ident as $what:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $name:literal $(| $alias:literal)*,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// Returns the name that the command line and the reports use.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl AsRef<str> for $enum {
            fn as_ref(&self) -> &str {
                self.name()
            }
        }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $enum {
            type Err = crate::base::error::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($name $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(crate::base::error::Error::settings(format!(
                        "unknown {} {text:?}: use one of {}",
                        $what,
                        [$($name),+].join(", "),
                    ))),
                }
            }
        }
    };
}

pub(crate) use named_enum;
