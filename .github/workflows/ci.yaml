name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.29.4", "1.32.3", "1.34.3"]
    env:
      MUSTER_KUBERNETES_VERSION: ${{ matrix.kubernetes }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          key: test-${{ matrix.kubernetes }}-${{ hashFiles('Cargo.lock') }}
          path: |
            ~/.cache/muster
            ~/.cargo/registry
            target
      - run: rustup toolchain install stable --profile default && rustup default stable
      - run: .ci/run

  image:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag muster .
      - name: Run it confined as the chart does
        run: |
          test "$(docker inspect --format '{{.Config.User}}' muster)" = 65532:65532
          docker run --rm --read-only --cap-drop ALL --network none muster crds | diff - manifests/crds.yaml
      - name: Publish the image, and the chart and the bundle that name it
        if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          test "$(docker run --rm muster --version)" = "muster $version"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker tag muster "$image:$version"
          docker push "$image:$version"
          sed -i "s|repository: muster$|repository: $image|" manifests/chart/values.yaml
          sed -i "s|\"muster:$version\"|\"$image:$version\"|" manifests/muster.yaml
          helm package manifests/chart
          gh release create "$GITHUB_REF_NAME" --generate-notes "muster-$version.tgz" manifests/muster.yaml
