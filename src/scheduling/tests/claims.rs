//! Gangs with DRA devices and volumes.

use super::build::*;
use super::world::{CLASS, DRIVER, Feed, World};
use crate::scheduling::Event;
use crate::scheduling::model::*;

pub const DEVICES: &str = "deviceclass.resource.kubernetes.io/gpu";

pub fn named(kind: ClaimKind, name: &str) -> ClaimRef {
    ClaimRef { kind, name: name.into() }
}

pub fn request(count: usize) -> DeviceRequest {
    DeviceRequest { name: "gpu".into(), class: CLASS.into(), count: Some(count), ..DeviceRequest::default() }
}

pub fn of_model(model: &str, count: usize) -> DeviceRequest {
    DeviceRequest {
        selectors: vec![format!("device.attributes['{DRIVER}'].model == '{model}'").into()],
        ..request(count)
    }
}

pub fn asking(alternatives: Vec<DeviceRequest>) -> ClaimSpec {
    let named = alternatives
        .into_iter()
        .enumerate()
        .map(|(index, it)| DeviceRequest { name: format!("gpu/{index}").into(), ..it });
    ClaimSpec { requests: vec![named.collect()], constraints: Vec::new() }
}

pub fn in_zone(zone: &str) -> Volume {
    let reach = vec![Shared::new(vec![NodeTerm { labels: selecting("zone", zone), name: Vec::new() }])];
    Volume { reach, ..attachable() }
}

pub fn attachable() -> Volume {
    Volume { attached_by: Some(("disk".into(), 0)), ..Volume::default() }
}

impl World {
    pub fn enable_claims(&mut self) {
        let kinds = VOLUME_KINDS.into_iter().chain(DEVICE_KINDS);
        kinds.for_each(|kind| self.put_policy(Event::ClaimsListed(kind, true)));
        self.put_device_class(None);
    }

    fn put_device_class(&mut self, extended_resource: Option<&str>) {
        let selectors = vec![format!("device.driver == '{DRIVER}'").into()];
        let class = DeviceClass { selectors, extended_resource: extended_resource.map(Text::from), created: self.now };
        self.put_claim(named(ClaimKind::DeviceClass, CLASS), Some(ClaimObject::DeviceClass(Box::new(class))));
    }

    /// One device for each letter, which is its model.
    pub fn publish_devices(&mut self, node: &str, models: &str) {
        let device = |(index, model): (usize, char)| {
            let value = AttributeValue::String(model.to_string().into());
            let attributes = Box::new([Shared::new(Attribute { name: format!("{DRIVER}/model").into(), value })]);
            Device { name: format!("gpu-{index}").into(), node: Some(node.into()), attributes, ..Device::default() }
        };
        let devices = models.chars().enumerate().map(device).collect();
        let slice = ResourceSlice { driver: DRIVER.into(), pool: node.into(), generation: 1, pool_size: 1, devices };
        self.put_claim(named(ClaimKind::ResourceSlice, node), Some(ClaimObject::Slice(Box::new(slice))));
    }

    pub fn limit_attachments(&mut self, node: &str, limit: usize) {
        self.put_claim(named(ClaimKind::CsiNode, node), Some(ClaimObject::AttachLimits(vec![("disk".into(), limit)])));
    }

    /// Gives each of the job's pods a claim of its own.
    pub fn each_claiming(&mut self, mut job: Job, spec: ClaimSpec) -> Job {
        let template = named(ClaimKind::ResourceClaimTemplate, &job.name);
        self.put_claim(template.clone(), Some(ClaimObject::Template(Shared::new(spec))));
        job.claims.push(template);
        job
    }

    pub fn all_claiming(&mut self, mut job: Job, spec: ClaimSpec) -> Job {
        let name: Text = format!("{}-shared", job.name).into();
        self.create_resource_claim(&name, Shared::new(spec), None);
        job.claims.push(named(ClaimKind::ResourceClaim, &name));
        job
    }

    pub fn each_mounting(&mut self, mut job: Job, volume: Volume) -> Job {
        let name: Text = format!("{}-model", job.name).into();
        self.create_volume(&name, volume, VolumeClaim::default());
        job.claims.push(named(ClaimKind::EphemeralVolume, &name));
        job
    }

    pub fn all_mounting(&mut self, mut job: Job, volume: Volume, claim: VolumeClaim) -> Job {
        let name: Text = format!("{}-data", job.name).into();
        self.create_volume(&name, volume, claim);
        job.claims.push(named(ClaimKind::PersistentVolumeClaim, &name));
        job
    }

    fn start_claiming(&mut self, job: Job, alternatives: Vec<DeviceRequest>) {
        let job = self.each_claiming(job, asking(alternatives));
        self.start(job);
    }

    fn used_by(&self, queue: &str, resource: &str) -> Amount {
        self.core().ledger().queues().get(queue).unwrap().used.get(resource)
    }
}

/// Nodes `n0`, `n1` and so on, each in a zone of its own, with these devices and no others.
fn with_devices(nodes: &[&str]) -> World {
    let mut world = World::with_nodes(0, 0);
    world.enable_claims();
    for (index, models) in nodes.iter().enumerate() {
        world.put_node(node(&format!("n{index}"), 0).labelled("zone", &format!("z{index}")));
        world.publish_devices(&format!("n{index}"), models);
    }
    world
}

#[test]
fn two_gangs_that_each_need_most_devices_take_turns() {
    let mut world = with_devices(&["aaaa", "aaaa"]);
    for name in ["one", "two"] {
        let job = world.each_claiming(gang(name, 6, 0).runs(30), asking(vec![request(1)]));
        world.submit(job);
    }
    world.run(5);
    assert_eq!((world.bound("one"), world.bound("two"), world.allocations().count()), (6, 0, 6));
    assert_eq!(world.reason("two"), format!("InsufficientResources: 2 of 6 members fit; short 4 {DEVICES}"));
    world.run(30);
    assert_eq!(world.bound("two"), 6);
}

#[test]
fn selectors_alternatives_and_all_choose_the_nodes_that_have_such_devices() {
    let all = DeviceRequest { count: None, ..of_model("b", 0) };
    for (alternatives, members, nodes, used) in [
        (vec![of_model("b", 1)], 3, &["n1", "n1", "n2"][..], 3),
        (vec![of_model("b", 1)], 4, &[], 0),
        (vec![of_model("x", 1), of_model("c", 1)], 1, &["n2"], 1),
        (vec![of_model("a", 4), of_model("b", 2)], 2, &["n0", "n1"], 6),
        (vec![all], 2, &["n1", "n2"], 3),
    ] {
        let mut world = with_devices(&["aaaa", "abb", "bc"]);
        world.start_claiming(gang("job", members, 0), alternatives);
        assert_eq!(world.nodes_of("job"), nodes, "{}", world.reason("job"));
        assert_eq!(world.used_by(DEFAULT_QUEUE, DEVICES), used);
    }
}

#[test]
fn members_that_share_a_claim_share_a_node_and_are_charged_for_it_once() {
    let mut world = with_devices(&["aa", "aa"]);
    world.start(pods("busy", 15, 0).on("zone", "z0"));
    world.put_queue("team", QueueConfig { limit: Quota::from([(DEVICES.into(), 2)]), ..QueueConfig::default() });
    let job = world.all_claiming(gang("job", 3, 0).queue("team"), asking(vec![request(2)]));
    world.start(job);
    world.run(5);
    assert_eq!(world.nodes_of("job"), ["n1"; 3]);
    assert_eq!(world.used_by("team", DEVICES), 2);
    let job = world.all_claiming(gang("more", 1, 0).queue("team"), asking(vec![request(1)]));
    world.start(job);
    assert!(world.reason("more").starts_with("QuotaExceeded"), "{}", world.reason("more"));
}

#[test]
fn a_queue_limits_devices_by_either_name_of_their_class() {
    for name in [GPU, DEVICES] {
        let mut world = with_devices(&["aaaa"]);
        world.put_device_class(Some(GPU));
        world.put_queue("team", QueueConfig { limit: Quota::from([(name.into(), 3)]), ..QueueConfig::default() });
        world.start_claiming(gang("one", 2, 0).queue("team"), vec![request(1)]);
        world.start_claiming(gang("two", 2, 0).queue("team"), vec![request(1)]);
        assert_eq!(
            world.reason("two"),
            format!("QuotaExceeded: asks for 2 {GPU}; Queue team uses 2 of its limit of 3")
        );
    }
}

#[test]
fn a_preemptor_evicts_only_where_its_devices_are_and_waits_for_them_to_be_freed() {
    for preemptor in [gang("high", 1, 0), pods("high", 1, 0)] {
        let mut world = with_devices(&["a", "b", "b"]);
        for (name, zone) in [("on-a", "z0"), ("on-b", "z1"), ("also-on-b", "z2")] {
            world.start_claiming(
                gang(name, 1, 0).on("zone", zone).priority(i32::from(name != "on-a")),
                vec![request(1)],
            );
        }
        world.turbulence.lag = 2000;
        world.start_claiming(preemptor.priority(9), vec![of_model("b", 1)]);
        world.run(60);
        assert_eq!(world.bound("high"), 1);
        assert!(matches!(&world.record.removed[..], [only] if only.ends_with("on-b")), "{:?}", world.record.removed);
    }
}

#[test]
fn a_preemptor_evicts_only_where_its_volume_is() {
    for preemptor in [gang("high", 2, 1), pods("high", 1, 2)] {
        let mut world = with_devices(&[]);
        for zone in ["z0", "z1"] {
            world.put_node(node(zone, 2).labelled("zone", zone));
            world.start(gang(zone, 2, 1).on("zone", zone).priority(i32::from(zone == "z1")));
        }
        let job = world.all_mounting(preemptor.priority(9), in_zone("z1"), VolumeClaim::default());
        world.start(job);
        world.run(30);
        assert_eq!(world.nodes_of("high")[0], "z1");
        assert_eq!(world.bound("z0"), 2);
    }
}

#[test]
fn gangs_whose_devices_cannot_be_counted_exactly_gather_one_at_a_time() {
    let mut world = with_devices(&["aabb"]);
    world.scheduler.time_per_pod = seconds(1);
    for (name, model) in [("one", "a"), ("two", "b")] {
        let job = world.each_claiming(gang(name, 2, 0), asking(vec![of_model(model, 1)]));
        world.submit(job);
    }
    assert!(world.run_until(seconds(5), |world| {
        world.core().views().gang(&key("two")).is_some_and(|it| it.reason.is_some_and(|it| it.code() == "DevicesBusy"))
    }));
    assert_eq!(world.holds(), 2);
    world.run(30);
    assert_eq!((world.bound("one"), world.bound("two")), (2, 2));
}

#[test]
fn a_gang_whose_devices_cannot_be_counted_exactly_may_gather_slowly() {
    let mut world = with_devices(&["aaaaaaaaaaaab"]);
    world.start_claiming(gang("first", 1, 0).runs(30), vec![of_model("a", 12)]);
    world.start_claiming(gang("slow", 12, 0), vec![of_model("a", 1)]);
    world.scheduler.time_per_pod = seconds(2);
    let has_given_up = |world: &World| world.reason("slow").contains("found devices for only");
    assert!(!world.run_until(seconds(90), has_given_up), "{}", world.reason("slow"));
    assert_eq!(world.bound("slow"), 12);
}

#[test]
fn a_claim_without_a_pod_is_no_pod_to_affinity() {
    let mut world = with_devices(&["aa"]);
    let device =
        AllocatedDevice { request: "gpu/0".into(), driver: DRIVER.into(), pool: "n0".into(), device: "gpu-0".into() };
    let allocation = ClaimAllocation { devices: [device].into(), reach: Reach::Node("n0".into()) };
    world.create_resource_claim(&"left".into(), Shared::new(asking(vec![request(1)])), None);
    let id = named(ClaimKind::ResourceClaim, "left");
    let ClaimObject::ResourceClaim(mut claim) = world.store.claims[&id].clone() else { panic!("it is a claim") };
    claim.allocation = Some(allocation);
    world.put_claim(id, Some(ClaimObject::ResourceClaim(claim)));
    let selector = Selector(vec![("job".into(), Test::Absent)]);
    let namespaces = vec![Text::from("test")].into();
    let term = PodTerm { selector, namespaces, namespace_selector: None, topology_key: "zone".into() };
    world.start(gang("drawn", 1, 0).shaped(|shape| shape.affinity = vec![term.clone()]));
    world.start(gang("repelled", 1, 0).shaped(|shape| shape.anti_affinity = vec![term.clone()]));
    assert_eq!(world.core().ledger().allocations().filter(|it| it.is_leftover()).count(), 1);
    assert_eq!((world.reason("drawn").starts_with("PlacementConflict"), world.bound("repelled")), (true, 1));
}

#[test]
fn members_with_volumes_are_not_bound_directly_while_the_claims_are_stale() {
    for is_stale in [false, true] {
        let mut world = with_devices(&[""]);
        let job = world.all_mounting(gang("job", 4, 0), attachable(), VolumeClaim::default());
        world.ask_core(|core, now| core.handle([Event::ClaimsStale(is_stale)], now));
        world.scheduler.time_per_pod = seconds(1) / 2;
        world.submit(job);
        world.run(10);
        assert_eq!((world.bound("job"), world.scheduler.filter_calls >= 4), (4, is_stale));
    }
}

#[test]
fn the_devices_of_an_attempt_that_is_given_up_are_freed_also_after_a_crash() {
    for crashes in [false, true] {
        let mut world = with_devices(&["aaaa"]);
        let mut job = world.each_claiming(gang("job", 3, 0), asking(vec![request(1)]));
        job.shapes[2].unmodelled = Some("volumes".into());
        job.replaces = false;
        world.scheduler.vetoed = vec!["n0".into()];
        world.start(job);
        assert_eq!(world.allocations().count(), 2);
        if crashes {
            world.crash_muster(seconds(20));
        }
        world.delete_pod(&world.member("job", 2));
        world.run(30);
        assert_eq!(world.allocations().count(), 0);
    }
}

#[test]
fn a_shared_volume_counts_once_against_an_attach_limit_and_own_volumes_each() {
    let mut world = with_devices(&["", ""]);
    ["n0", "n1"].iter().for_each(|node| world.limit_attachments(node, 2));
    let shared = world.all_mounting(gang("shared", 5, 0), in_zone("z0"), VolumeClaim::default());
    world.start(shared);
    assert_eq!(world.nodes_of("shared"), ["n0"; 5]);
    let own = world.each_mounting(gang("own", 3, 0), attachable());
    world.start(own);
    assert_eq!(world.nodes_of("own"), ["n0", "n1", "n1"]);

    let late = world.each_mounting(gang("late", 1, 0), attachable());
    world.start(late);
    assert_eq!(world.reason("late"), "InsufficientResources: 0 of 1 members fit; 2 nodes at the volume attach limit");
}

#[test]
fn a_read_write_once_pod_claim_serves_one_member() {
    let mut world = with_devices(&[""]);
    let exclusive = VolumeClaim { is_exclusive: true, ..VolumeClaim::default() };
    let job = world.all_mounting(gang("job", 2, 0), attachable(), exclusive);
    world.start(job);
    assert!(world.reason("job").ends_with("job-data, which is ReadWriteOncePod and has another user"));
    assert_eq!(world.holds(), 0);
    world.edit_spec("job", |spec| spec.min_member = 1);
    world.run(5);
    assert_eq!(world.bound("job"), 1);
}

#[test]
fn a_reason_tells_devices_that_are_busy_from_those_that_no_node_has() {
    let mut world = with_devices(&["aab"]);
    world.start_claiming(gang("first", 1, 0), vec![of_model("b", 1)]);
    world.start_claiming(gang("busy", 1, 0), vec![of_model("b", 1)]);
    world.start_claiming(gang("absent", 1, 0), vec![of_model("c", 1)]);
    world.start_claiming(gang("classless", 1, 0), vec![DeviceRequest { class: "tpu".into(), ..request(1) }]);
    assert_eq!(
        world.reason("busy"),
        "InsufficientResources: 0 of 1 members fit; 1 node short of free devices that suit its claims"
    );
    assert_eq!(
        world.reason("absent"),
        "NoMatchingNodes: 0 of 1 members fit; 1 node without devices that suit its claims"
    );
    assert!(world.reason("classless").ends_with("names DeviceClass tpu, which does not exist"));
}

#[test]
fn freed_devices_collect_for_the_first_blocked_gang() {
    for large in [request(2), DeviceRequest { count: None, ..request(0) }] {
        let mut world = with_devices(&["aa"]);
        world.start_claiming(gang("running", 1, 0).runs(30), vec![request(1)]);
        world.start_claiming(gang("large", 1, 0), vec![large]);
        world.start_claiming(gang("small", 1, 0), vec![request(1)]);
        assert!(world.reason("small").starts_with("Queued: behind test/large"), "{}", world.reason("small"));
        world.run(30);
        assert_eq!((world.bound("large"), world.bound("small")), (1, 0));
    }
}

#[test]
fn a_flood_of_different_selectors_is_matched_over_several_steps() {
    let mut world = with_devices(&[]);
    let mut core =
        crate::scheduling::Core::new(crate::scheduling::Settings { simulates_claims: true, ..Default::default() });
    for index in 0..500 {
        world.store.nodes.insert(format!("n{index}").into(), node(&format!("n{index}"), 0));
        world.publish_devices(&format!("n{index}"), "abcdefgh");
    }
    let jobs: Vec<Job> = (0..400)
        .map(|index| {
            world.each_claiming(gang(&format!("j{index}"), 1, 0), asking(vec![of_model(&format!("m{index}"), 1)]))
        })
        .collect();
    let lists = [Feed::Nodes, Feed::Claims].map(|feed| world.store.list(feed));
    core.handle(lists.into_iter().flatten().chain(world.store.policy.clone()).chain([Event::Synced]), world.now);
    let mut events: Vec<Event> = jobs.iter().map(|job| Event::Pod(Box::new(job.pod(0, 0, world.now)))).collect();
    let mut steps = Vec::new();
    while let Some(next) =
        core.next_deadline().filter(|next| *next < world.now + seconds(1)).or((!events.is_empty()).then_some(world.now))
    {
        let before = core.ledger().meter().total();
        core.handle(events.drain(..), next);
        steps.push(core.ledger().meter().total() - before);
    }
    assert!(steps.len() > 10 && steps.iter().all(|work| *work < 1_000_000), "{steps:?}");
    assert!(jobs.iter().all(|job| core.views().usable_pod(&job.pod(0, 0, world.now).id.uid).is_some()));
}
