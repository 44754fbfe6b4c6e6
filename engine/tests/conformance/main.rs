//! One suite for every driver, on real sockets.
//!
//! Each behaviour is a function of a `Setup`, and becomes one test for each setup.

/// Makes a module of tests for each named function.
macro_rules! on_every_setup {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            on_every_setup!(@ $behaviour registered UringRegistered Auto);
            on_every_setup!(@ $behaviour unregistered UringUnregistered Auto);
            on_every_setup!(@ $behaviour epoll Epoll Auto);
            on_every_setup!(@ $behaviour zero_copy UringRegistered Always);
        }
    )*};
    (@ $behaviour:ident $name:ident $mode:ident $zero_copy:ident) => {
        #[test]
        fn $name() {
            let _turn = crate::rig::take_turn();
            super::$behaviour(crate::rig::Setup {
                mode: ringweir_engine::Mode::$mode,
                zero_copy: ringweir_engine::ZeroCopy::$zero_copy,
                test: concat!(module_path!(), "::", stringify!($name)),
            });
        }
    };
}

mod child;
mod connections;
mod fork;
mod host;
mod lifetime;
mod paths;
mod rig;
mod transfers;
mod waiting;
