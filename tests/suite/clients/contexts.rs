//! Which kubeconfig and which context.

use super::*;

#[tokio::test]
async fn a_wrong_context_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (current, args, words) in [
        ("prod", &[][..], r#"the current context "prod" does not exist; choose one of dev with --context"#),
        ("dev", &["--context=prod"], r#"the context "prod" does not exist; choose one of dev"#),
        ("dev", &[], r#"the current context "dev" names the cluster "gone", which does not exist"#),
        ("", &[], "no current context is set; choose one of dev"),
    ] {
        let contexts = json!([{"name": "dev", "context": {"cluster": "gone"}}]);
        std::fs::write(&file, json!({"current-context": current, "contexts": contexts}).to_string()).unwrap();
        let complaint = fails(snapshot(file.path(), &[], args).await, words);
        assert!(complaint.contains(file.path().to_str().unwrap()), "{complaint}");
    }
}

#[tokio::test]
async fn a_file_in_the_list_that_does_not_exist_is_skipped() {
    let world = start().await;
    let list = std::env::join_paths([&world.cluster.dir().join("absent"), world.cluster.kubeconfig()]).unwrap();
    succeeds(snapshot(Path::new(&list), &[], &[]).await);
}
