use super::views::ClusterView;
use super::*;
use crate::runtime::{CoreHandle, RecentRuns};
use crate::scheduling::model::{Labels, NodeInfo, Text};
use crate::scheduling::{Event, Settings};

fn cluster_of(nodes: usize) -> Arc<CoreHandle> {
    let (core, _) = CoreHandle::new(Settings::default());
    let node = |number| {
        let name: Text = format!("node-{number}").into();
        let allocatable = [("cpu", 64_000), ("nvidia.com/gpu", 8)].into_iter().collect();
        let (uid, labels) = (name.clone().into(), Labels::default());
        Event::Node(
            name.clone(),
            Some(NodeInfo {
                name,
                uid,
                labels,
                taints: Vec::new(),
                soft_taints: Vec::new(),
                marks: Default::default(),
                allocatable,
            }),
        )
    };
    core.submit((0..nodes).map(node).chain([Event::Synced]).collect());
    Arc::new(core)
}

#[test]
fn five_thousand_nodes_make_a_small_page_from_which_each_can_be_reached() {
    let view = ClusterView::take(&cluster_of(5000), &RecentRuns::default());
    let page = home::page(&Frame::at("/", PageQuery::default()), &view, &[]).0;
    assert_eq!(page.matches("h8v-8h-8z").count(), 5000);
    assert!(page.len() < 150_000 && page.matches('<').count() < 2000, "{} bytes", page.len());
    assert!(page.contains("<b>40,000</b> free") && page.contains("./nodes?block=49"));
    let last = nodes::page(&Frame::at("/nodes", PageQuery { block: Some(usize::MAX), ..PageQuery::default() }), &view);
    assert!(last.0.contains(">node-4900<") && last.0.contains(">node-4999<") && !last.0.contains(">node-4899<"));
}

#[test]
fn an_avoided_node_is_listed_with_the_cause_as_text() {
    let mut view = ClusterView::take(&cluster_of(2), &RecentRuns::default());
    view.cluster.nodes[1].avoided = Some("the kubelet rejected a pod with <OutOfcpu>".into());
    let page = home::page(&Frame::at("/", PageQuery::default()), &view, &[]).0;
    assert!(page.contains("avoided</span> node-1 ") && page.contains("with &lt;OutOfcpu&gt;"), "{page}");
}

#[tokio::test]
async fn viewers_who_come_together_share_one_copy() {
    let (views, core) = (ViewCache::default(), cluster_of(3));
    let view = || views.of_cluster(core.clone(), RecentRuns::default());
    let (first, second) = tokio::join!(view(), view());
    assert!(Arc::ptr_eq(&first, &second));
}

#[test]
fn numbers_are_rounded_for_reading() {
    assert_eq!([0, 999, 1000, 1_234_567].map(words::count), ["0", "999", "1,000", "1,234,567"]);
    assert_eq!([250, 2000, 2540].map(|amount| words::amount("cpu", amount)), ["250m", "2", "2.5"]);
    assert_eq!([0, 3 << 29, 1 << 40].map(|amount| words::amount("memory", amount)), ["0", "1.5Gi", "1Ti"]);
}
