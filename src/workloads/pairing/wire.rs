//! The messages of `fedlearner.PairingService`.

pub fn path(rpc: &str) -> String {
    format!("/fedlearner.PairingService/{rpc}")
}

/// Every response. Refusals are gRPC errors, but a caller must also take a code other than 0 as one.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub r#type: String,
    #[prost(string, repeated, tag = "2")]
    pub leader_ids: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub follower_ids: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RegisterRequest {
    #[prost(string, tag = "1")]
    pub app_id: String,
    #[prost(string, tag = "2")]
    pub role: String,
    #[prost(message, repeated, tag = "3")]
    pub pairs: Vec<Pair>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct PairRequest {
    #[prost(string, tag = "1")]
    pub app_id: String,
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<Pair>,
}

/// `FinishRequest` and `ShutDownRequest`, which are alike.
#[derive(Clone, PartialEq, prost::Message)]
pub struct EndRequest {
    #[prost(string, tag = "1")]
    pub app_id: String,
    #[prost(string, tag = "2")]
    pub role: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same<M: prost::Message + Default + PartialEq + std::fmt::Debug>(message: M, bytes: &str) {
        assert_eq!(hex::encode(message.encode_to_vec()), bytes);
        assert_eq!(M::decode(hex::decode(bytes).unwrap().as_slice()).unwrap(), message);
    }

    fn pair(kind: &str, leaders: &[&str], followers: &[&str]) -> Pair {
        let owned = |ids: &[&str]| ids.iter().map(|id| id.to_string()).collect();
        Pair { r#type: kind.into(), leader_ids: owned(leaders), follower_ids: owned(followers) }
    }

    /// The bytes are from Python's protobuf 7.37.1.
    #[test]
    fn messages_match_an_independent_implementation() {
        same(Status::default(), "");
        same(Status { code: 0, error_message: "Pong".into() }, "1204506f6e67");
        same(Status { code: -3, error_message: "no".into() }, "08fdffffffffffffffff0112026e6f");
        let pairs = vec![pair("Master", &[], &["m0"]), pair("Worker", &[], &["f0", "f1"])];
        same(
            RegisterRequest { app_id: "a".into(), role: "Follower0".into(), pairs },
            "0a01611209466f6c6c6f776572301a0c0a064d61737465721a026d301a100a06576f726b65721a0266301a026631",
        );
        let pairs = vec![pair("Worker", &["l0", "l1"], &["f0", "f1"])];
        same(PairRequest { app_id: "a".into(), pairs }, "0a016112180a06576f726b657212026c3012026c311a0266301a026631");
        same(EndRequest { app_id: "a".into(), role: "Leader".into() }, "0a016112064c6561646572");
        same(EndRequest { app_id: "a".into(), role: "Follower".into() }, "0a01611208466f6c6c6f776572");
    }
}
