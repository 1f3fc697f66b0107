# SPDX-License-Identifier: GPL-2.0-only OR MIT
# shellcheck shell=bash disable=SC2154 # dist-pack sets commit, doc, prefix, top and work.
#
# For scripts/dist-pack: lists the source of each part of the archive, and gathers the licences.
#
# A PART is the path of a file or a folder below the archive's prefix. The licences of a source go
# into sources/licences/NAME, or for a crate into sources/licences/NAME-VERSION.

# note_source PART ORIGIN NAME VERSION
note_source() {
	printf '%s\t%s\t%s\t%s\n' "$@" >>"$work/sources"
}

# keep_licences NAME FILE...
keep_licences() {
	mkdir -p "$prefix/$doc/sources/licences/$1"
	cp --recursive --dereference "${@:2}" "$prefix/$doc/sources/licences/$1"
}

# note_packages PART ROOT [PACKAGE...]
#
# Notes the sources of these Debian packages of ROOT, or of all its packages. That includes the
# sources of whatever they link statically, such as skopeo's Go libraries.
note_packages() {
	local part=$1 root=$2 package source version embedded
	# shellcheck disable=SC2016 # dpkg-query fills in the fields.
	local format='${Package} ${source:Package} ${source:Version} ${Built-Using},${Static-Built-Using}\n'
	dpkg-query --admindir="$root/var/lib/dpkg" --show --showformat="$format" "${@:3}" |
		while read -r package source version embedded; do
			note_source "$part" debian "$source" "$version"
			install -D --mode=644 "$root/usr/share/doc/$package/copyright" \
				"$prefix/$doc/sources/licences/$source/$package.copyright"
			# Each item reads "NAME (= VERSION)".
			tr , '\n' <<<"$embedded" | tr -d '(=)' | while read -r source version; do
				[[ -z $source ]] || note_source "$part" debian "$source" "$version"
			done
		done
}

# note_sdk_file PART FILE: notes the package that has installed FILE in the SDK.
note_sdk_file() {
	local owner
	owner=$(dpkg-query --search "$(realpath "$2")")
	note_packages "$1" / "${owner%%:*}"
}

# note_rust_program PART PACKAGE: notes all that Cargo links into a program or library of PACKAGE.
note_rust_program() {
	local part=$1 crate version files
	note_source "$part" git cnuas "$commit"

	# Cargo prints a path after each of our own crates, and "(*)" after one that it repeats.
	cargo tree --locked --package "$2" --edges normal,no-proc-macro --prefix none | sed '/(/d; s/ v/ /' |
		while read -r crate version; do
			note_source "$part" crate "$crate" "$version"
			# Cargo.toml names the licence and the authors, even if the crate has no other file on them.
			mapfile -t files < <(find "$CARGO_HOME"/registry/src/*/"$crate-$version" -maxdepth 1 -regextype egrep \
				-iregex '.*/(cargo\.toml|(authors|copying|copyright|(un)?licen[cs]e|notice)[^/]*)')
			keep_licences "$crate-$version" "${files[@]}"
		done

	# Cargo's Rust is only unpacked in the SDK, so dpkg does not know it.
	local rust=/usr/lib/current-rust/share/doc/libstd-rust-web-dev
	read -r crate version _ < <(zcat $rust/changelog.Debian.gz | tr -d '()')
	note_source "$part" debian "$crate" "$version"
	keep_licences "$crate" $rust/copyright

	# A static program holds these two libraries, and a shared library their start-up code.
	note_packages "$part" / libc6-dev "libgcc-$(gcc -dumpversion)-dev"
}

# note_dashboard PART: notes the npm packages that are bundled into the pages.
note_dashboard() {
	local package version
	sed -n 's/^== \([^ ]* [^ ]*\): .*/\1/p' build/dashboard/licences.txt | while read -r package version; do
		note_source "$1" npm "$package" "$version"
	done
	keep_licences dashboard build/dashboard/licences.txt
}

# note_kernel ENTRY PART...: notes Linux as the source of each PART, and keeps its configuration.
note_kernel() {
	local part
	# shellcheck source=scripts/kernel-source
	. "$top/scripts/kernel-source"
	for part in "${@:2}"; do
		note_source "$part" debian linux "$debian_version"
		# Linux compiles Rust's core library into itself.
		note_packages "$part" / rust-src
	done
	keep_licences linux "$1"/source/{COPYING,LICENSES}
	cp "$1/build/.config" "$prefix/$doc/sources/linux.config"
}

# note_image PART: notes every package in an ext4 image.
note_image() {
	local root=$work/image
	mkdir -p "$root"/{usr/share,var/lib/dpkg}
	# debugfs warns about each owner that it cannot restore. A file that it fails to copy is missed below.
	debugfs -f - "$prefix/$1" &>/dev/null <<END
dump /var/lib/dpkg/status $root/var/lib/dpkg/status
rdump /usr/share/doc $root/usr/share
END
	[[ -s $root/var/lib/dpkg/status ]] || die "$1 has no list of packages"
	note_packages "$1" "$root"
}

# note_overlay PART: notes the sources of the files that guests lay over their root.
note_overlay() {
	note_rust_program "$1" cnuas-guest-init
	note_rust_program "$1" cnuas-provider
	# The modules hold inline code of Linux's and of Rust's core library.
	note_source "$1" debian linux "$debian_version"
	note_packages "$1" / rust-src
}

write_source_list() {
	# Debian's copyright files refer to these texts.
	keep_licences common-licenses /usr/share/common-licenses/*
	{
		printf 'part\torigin\tname\tversion\n'
		sort --unique "$work/sources"
	} >"$prefix/$doc/sources/list.tsv"
}
