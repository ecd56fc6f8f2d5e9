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

  # Each architecture builds on its own machine, which is far quicker than emulating it.
  image:
    needs: test
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag muster:${{ matrix.arch }} .
      - name: Run it confined as the chart does, and as the user that OpenShift might assign
        run: |
          test "$(docker inspect --format '{{.Config.User}}' muster:${{ matrix.arch }})" = 65532:65532
          for user in 65532:65532 1000680000:0; do
            docker run --rm --read-only --cap-drop ALL --network none --user "$user" muster:${{ matrix.arch }} crds |
              diff - manifests/crds.yaml
          done
      - run: docker save --output image-${{ matrix.arch }}.tar muster:${{ matrix.arch }}
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.arch }}
          path: image-*.tar
          retention-days: 1

  cli:
    needs: test
    strategy:
      matrix:
        # An older Ubuntu, so that the binaries run with an older C library.
        include:
          - {platform: linux-amd64, runner: ubuntu-22.04}
          - {platform: linux-arm64, runner: ubuntu-22.04-arm}
          - {platform: darwin-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Build
        env:
          CARGO_PROFILE_RELEASE_STRIP: symbols
        run: |
          cargo build --locked --release
          target/release/muster crds | diff - manifests/crds.yaml
          tar -czf muster-${{ matrix.platform }}.tar.gz LICENSE -C target/release muster
      - uses: actions/upload-artifact@v4
        with:
          name: cli-${{ matrix.platform }}
          path: muster-*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: [image, cli]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Check that the tag is the version of the binary and of the chart
        run: |
          version="${GITHUB_REF_NAME#v}"
          for arch in amd64 arm64; do docker load --input "dist/image-$arch.tar"; done
          test "$(docker run --rm muster:amd64 --version)" = "muster $version"
          grep --fixed-strings --line-regexp "version: $version" manifests/chart/Chart.yaml
          grep --fixed-strings --line-regexp "appVersion: $version" manifests/chart/Chart.yaml
          printf '%s\n' "VERSION=$version" "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Publish the image for both architectures under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for arch in amd64 arm64; do
            docker tag "muster:$arch" "$IMAGE:$VERSION-$arch"
            docker push "$IMAGE:$VERSION-$arch"
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Publish the chart and the bundle that name it, and the binaries
        run: |
          sed -i "s|repository: muster$|repository: $IMAGE|" manifests/chart/values.yaml
          sed "s|\"muster:$VERSION\"|\"$IMAGE:$VERSION\"|" manifests/muster.yaml >dist/muster.yaml
          helm package manifests/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/muster-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          (cd dist && sha256sum muster* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/muster* dist/SHA256SUMS
