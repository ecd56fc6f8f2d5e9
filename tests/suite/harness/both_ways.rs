//! One scenario as two tests: with direct binding and without.

use super::{Setup, World};

/// Makes the tests `NAME::with_direct_binding` and `NAME::without_direct_binding` of the function `NAME`.
///
/// `both_ways!(NAME)` passes it a [`Setup`] to start its world from.
///
/// `both_ways!(NAME, SETUP)` passes it a started [`World`], and afterwards checks that Muster is still sound
/// and bound pods the chosen way. That suits a scenario that binds a pod and leaves Muster running.
macro_rules! both_ways {
    ($name:ident) => {
        both_ways!(@tests $name, $name(World::setup()).await, $name(World::setup().without_direct_binding()).await);
    };
    ($name:ident, $setup:expr) => {
        both_ways!(
            @tests $name,
            $crate::harness::run_directly($setup, $name).await,
            $crate::harness::run_through_the_scheduler($setup, $name).await
        );
    };
    (@tests $name:ident, $with:expr, $without:expr) => {
        mod $name {
            use super::*;

            #[tokio::test]
            async fn with_direct_binding() {
                $with
            }

            #[tokio::test]
            async fn without_direct_binding() {
                $without
            }
        }
    };
}

pub(crate) use both_ways;

pub async fn run_directly(setup: Setup, scenario: impl AsyncFnOnce(&World)) {
    let mut world = setup.start().await;
    scenario(&world).await;
    world.clear().await;
    assert!(world.stop_muster().await.success());
}

pub async fn run_through_the_scheduler(setup: Setup, scenario: impl AsyncFnOnce(&World)) {
    let world = setup.without_direct_binding().start().await;
    scenario(&world).await;
    // A call is counted when it ends, which may be after its pod is seen to be bound.
    let calls =
        async || world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "bind")]);
    world.eventually("kube-scheduler has asked for a bind", async || calls().await > 0.0).await;
}
