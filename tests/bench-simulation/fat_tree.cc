// SPDX-License-Identifier: GPL-2.0-only OR MIT

// The peer of `cnuas sim run` in `make bench-simulation`: ns-3 on the same fat tree and flows.
//
//   fat_tree K PAYLOAD < FLOWS      Each line of FLOWS is "SOURCE DESTINATION BYTES", with hosts from 0.
//
// It prints the packets that the switches forwarded, and the seconds that the run took.
//
// Every choice favours ns-3. A route is a few divisions and no table look-up, there is no queue
// discipline, and flows are plain UDP with no acknowledgement or congestion control.

#include <chrono>
#include <iostream>
#include <vector>

#include <ns3/core-module.h>
#include <ns3/internet-module.h>
#include <ns3/point-to-point-module.h>
#include <ns3/traffic-control-module.h>

using namespace ns3;

namespace {

const DataRate RATE("100Gbps");
const uint32_t FIRST_HOST = 0x0a000001;
const uint16_t PORT = 4791;
// The headers of PPP, IP and UDP.
const uint32_t HEADERS = 30;

uint64_t forwarded, received;

// Routes by a node's place in the tree. Its first `down` links each lead to `span` hosts, counted
// from `first`. Packets for other hosts take one of the links that follow, by a hash of the flow.
class TreeRouting : public Ipv4RoutingProtocol {
public:
	TreeRouting(uint32_t first, uint32_t span, uint32_t down) : first(first), span(span), down(down) {}

	Ptr<Ipv4Route> RouteOutput(Ptr<Packet>, const Ipv4Header &, Ptr<NetDevice>,
				   Socket::SocketErrno &) override
	{
		return route(1);
	}

	bool RouteInput(Ptr<const Packet> packet, const Ipv4Header &header, Ptr<const NetDevice>,
			const UnicastForwardCallback &forward, const MulticastForwardCallback &,
			const LocalDeliverCallback &deliver, const ErrorCallback &) override
	{
		if (down == 0) {
			deliver(packet, header, 1);
			return true;
		}
		uint32_t link = (header.GetDestination().Get() - FIRST_HOST - first) / span;
		if (link >= down) {
			uint64_t flow = header.GetSource().Get() * 0x9e3779b97f4a7c15 + first + span;
			link = down + ((flow ^ flow >> 29) * 0xbf58476d1ce4e5b9 >> 32) % down;
		}
		forwarded++;
		forward(route(1 + link), packet, header);
		return true;
	}

	void SetIpv4(Ptr<Ipv4> stack) override { ipv4 = stack; }
	void NotifyInterfaceUp(uint32_t) override {}
	void NotifyInterfaceDown(uint32_t) override {}
	void NotifyAddAddress(uint32_t, Ipv4InterfaceAddress) override {}
	void NotifyRemoveAddress(uint32_t, Ipv4InterfaceAddress) override {}
	void PrintRoutingTable(Ptr<OutputStreamWrapper>, Time::Unit) const override {}

private:
	Ptr<Ipv4Route> route(uint32_t interface)
	{
		routes.resize(ipv4->GetNInterfaces());
		if (!routes[interface]) {
			routes[interface] = Create<Ipv4Route>();
			routes[interface]->SetSource(ipv4->GetAddress(interface, 0).GetLocal());
			routes[interface]->SetGateway(Ipv4Address::GetZero());
			routes[interface]->SetOutputDevice(ipv4->GetNetDevice(interface));
		}
		return routes[interface];
	}

	uint32_t first, span, down;
	Ptr<Ipv4> ipv4;
	std::vector<Ptr<Ipv4Route>> routes;
};

Ptr<Node> make_node(uint32_t first, uint32_t span, uint32_t down)
{
	Ptr<Node> node = CreateObject<Node>();
	InternetStackHelper stack;
	stack.SetIpv6StackInstall(false);
	stack.SetRoutingHelper(Ipv4StaticRoutingHelper());
	stack.Install(node);
	node->GetObject<Ipv4>()->SetRoutingProtocol(CreateObject<TreeRouting>(first, span, down));
	return node;
}

void add_interface(Ptr<NetDevice> device, uint32_t address)
{
	Ptr<Ipv4> ipv4 = device->GetNode()->GetObject<Ipv4>();
	uint32_t interface = ipv4->AddInterface(device);
	ipv4->AddAddress(interface, Ipv4InterfaceAddress(Ipv4Address(address), Ipv4Mask("/8")));
	ipv4->SetUp(interface);
}

void join(Ptr<Node> lower, Ptr<Node> upper, uint32_t lower_address)
{
	const uint32_t switch_address = 0x0b000001;
	PointToPointHelper cable;
	cable.SetDeviceAttribute("DataRate", DataRateValue(RATE));
	cable.SetDeviceAttribute("Mtu", UintegerValue(9000));
	cable.SetChannelAttribute("Delay", StringValue("1us"));
	cable.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("1000000p"));
	cable.DisableFlowControl();
	NetDeviceContainer ends = cable.Install(lower, upper);
	add_interface(ends.Get(0), lower_address ? lower_address : switch_address);
	add_interface(ends.Get(1), switch_address);
}

// Every switch gets its downward links before its upward ones, as `TreeRouting` expects.
std::vector<Ptr<Node>> make_fat_tree(uint32_t k)
{
	const uint32_t half = k / 2, pod_hosts = half * half;
	std::vector<Ptr<Node>> hosts, cores;
	for (uint32_t core = 0; core < pod_hosts; core++)
		cores.push_back(make_node(0, pod_hosts, k));
	for (uint32_t pod = 0; pod < k; pod++) {
		std::vector<Ptr<Node>> edges;
		for (uint32_t edge = 0; edge < half; edge++) {
			edges.push_back(make_node(hosts.size(), 1, half));
			for (uint32_t host = 0; host < half; host++) {
				hosts.push_back(make_node(0, 1, 0));
				join(hosts.back(), edges.back(), FIRST_HOST + hosts.size() - 1);
			}
		}
		for (uint32_t column = 0; column < half; column++) {
			Ptr<Node> aggregation = make_node(pod * pod_hosts, half, half);
			for (Ptr<Node> edge : edges)
				join(edge, aggregation, 0);
			for (uint32_t core = 0; core < half; core++)
				join(aggregation, cores[column * half + core], 0);
		}
	}
	return hosts;
}

void send(Ptr<Socket> socket, uint64_t left, uint32_t payload)
{
	uint32_t length = std::min<uint64_t>(left, payload);
	socket->Send(Create<Packet>(length));
	if (left > length)
		Simulator::Schedule(RATE.CalculateBytesTxTime(length + HEADERS), send, socket,
				    left - length, payload);
}

void receive(Ptr<Socket> socket)
{
	while (Ptr<Packet> packet = socket->Recv())
		received += packet->GetSize();
}

} // namespace

int main(int argc, char **argv)
{
	if (argc != 3) {
		std::cerr << "usage: fat_tree K PAYLOAD < FLOWS\n";
		return 2;
	}
	std::vector<Ptr<Node>> hosts = make_fat_tree(std::stoul(argv[1]));
	uint32_t payload = std::stoul(argv[2]);
	for (Ptr<Node> host : hosts) {
		Ptr<Socket> sink = Socket::CreateSocket(host, UdpSocketFactory::GetTypeId());
		sink->Bind(InetSocketAddress(Ipv4Address::GetAny(), PORT));
		sink->SetRecvCallback(MakeCallback(receive));
	}
	uint64_t source, destination, bytes, sent = 0;
	while (std::cin >> source >> destination >> bytes) {
		Ptr<Socket> socket = Socket::CreateSocket(hosts.at(source), UdpSocketFactory::GetTypeId());
		socket->Connect(InetSocketAddress(Ipv4Address(FIRST_HOST + destination), PORT));
		Simulator::ScheduleWithContext(hosts[source]->GetId(), Seconds(0), send, socket, bytes, payload);
		sent += bytes;
	}

	auto start = std::chrono::steady_clock::now();
	Simulator::Run();
	std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
	if (received != sent) {
		std::cerr << "only " << received << " of " << sent << " bytes arrived\n";
		return 1;
	}
	std::cout << forwarded << ' ' << took.count() << '\n';
}
