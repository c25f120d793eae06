//! Several arguments as one key.

use seawall_local::Lookup;

/// References to the parts of a tuple, which look it up without being copied.
#[derive(Hash)]
pub struct Parts<T>(pub T);

/// Each step adds a part, and implements the tuple so far.
macro_rules! grow {
    ([$($done:tt)+]) => {};
    ([$($done:tt)+] $next:tt $($rest:tt)*) => {
        grow!(@impl $($done)+ $next);
        grow!([$($done)+ $next] $($rest)*);
    };
    (@impl $(($at:tt $form:ident $key:ident))+) => {
        #[diagnostic::do_not_recommend]
        impl<$($key, $form: Lookup<$key> + ?Sized),+> Lookup<($($key),+)> for Parts<($(&$form),+)> {
            #[inline]
            fn is_key(&self, key: &($($key),+)) -> bool {
                $($form::is_key(self.0.$at, &key.$at))&&+
            }

            fn to_key(&self) -> ($($key),+) {
                ($($form::to_key(self.0.$at)),+)
            }
        }
    };
}

grow!([(0 Q0 K0)] (1 Q1 K1) (2 Q2 K2) (3 Q3 K3) (4 Q4 K4) (5 Q5 K5) (6 Q6 K6) (7 Q7 K7) (8 Q8 K8) (9 Q9 K9) (10 Q10 K10) (11 Q11 K11));
