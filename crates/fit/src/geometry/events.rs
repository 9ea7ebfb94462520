//! The history domain: events whose year CE is not disputed.

/// Each event completes "In what year", and has its year.
type Events = [(&'static str, i32); 10];

/// Each region has a set of events for each of its time frames.
pub(super) const REGIONS: [&[Events]; 3] = [
    &[EUROPE_TO_1499, EUROPE_TO_1899, EUROPE_TO_1999],
    &[AMERICAS_TO_1899, AMERICAS_TO_1999],
    &[ASIA_TO_1899, ASIA_TO_1999],
];

const EUROPE_TO_1499: Events = [
    ("was the Battle of Hastings", 1066),
    ("was Thomas Becket murdered", 1170),
    ("did the Fourth Crusade sack Constantinople", 1204),
    ("did King John seal Magna Carta", 1215),
    ("was the Battle of Bannockburn", 1314),
    ("was the Battle of Crécy", 1346),
    ("was the Battle of Agincourt", 1415),
    ("was Joan of Arc executed", 1431),
    ("did Constantinople fall to the Ottomans", 1453),
    ("was the Battle of Bosworth Field", 1485),
];

const EUROPE_TO_1899: Events = [
    ("did Luther write his Ninety-five Theses", 1517),
    ("was the Spanish Armada defeated", 1588),
    ("was the Gunpowder Plot discovered", 1605),
    ("was the Peace of Westphalia signed", 1648),
    ("was the Great Fire of London", 1666),
    ("was the Great Lisbon Earthquake", 1755),
    ("was the Bastille stormed", 1789),
    ("was the Battle of Trafalgar", 1805),
    ("was the Battle of Waterloo", 1815),
    ("did Darwin publish On the Origin of Species", 1859),
];

const EUROPE_TO_1999: Events = [
    ("was Archduke Franz Ferdinand assassinated", 1914),
    ("was the Easter Rising in Dublin", 1916),
    ("did the Bolsheviks seize power in Russia", 1917),
    ("did Germany sign the Treaty of Versailles", 1919),
    ("did the Spanish Civil War begin", 1936),
    ("did Nazi Germany invade Poland", 1939),
    ("did the Allies land in Normandy", 1944),
    ("did Yuri Gagarin fly into space", 1961),
    ("was the Chernobyl disaster", 1986),
    ("did the Berlin Wall fall", 1989),
];

const AMERICAS_TO_1899: Events = [
    ("did Columbus first reach the Americas", 1492),
    ("did Tenochtitlan fall to the Spanish", 1521),
    ("was Jamestown founded in Virginia", 1607),
    ("did the Mayflower reach Cape Cod", 1620),
    ("was the Boston Tea Party", 1773),
    ("did the United States declare independence", 1776),
    ("was the Louisiana Purchase", 1803),
    ("did Brazil declare independence", 1822),
    ("was the Battle of Gettysburg", 1863),
    ("was Abraham Lincoln assassinated", 1865),
];

const AMERICAS_TO_1999: Events = [
    ("did the Wright brothers make their first powered flight", 1903),
    ("did the Mexican Revolution begin", 1910),
    ("did the Panama Canal open", 1914),
    ("was the Wall Street Crash", 1929),
    ("did the Golden Gate Bridge open", 1937),
    ("did Brasília become the capital of Brazil", 1960),
    ("was the Cuban Missile Crisis", 1962),
    ("was John F. Kennedy assassinated", 1963),
    ("was Apollo 11 launched", 1969),
    ("did Richard Nixon resign as president", 1974),
];

const ASIA_TO_1899: Events = [
    ("did Genghis Khan found the Mongol Empire", 1206),
    ("did Hulagu Khan sack Baghdad", 1258),
    ("was the Ming dynasty founded", 1368),
    ("did Vasco da Gama first reach India", 1498),
    ("was the First Battle of Panipat", 1526),
    ("was the Battle of Sekigahara", 1600),
    ("was the Battle of Plassey", 1757),
    ("was the Treaty of Nanking signed", 1842),
    ("did Commodore Perry first reach Japan", 1853),
    ("was the great eruption of Krakatoa", 1883),
];

const ASIA_TO_1999: Events = [
    ("did the Russo-Japanese War begin", 1904),
    ("was the Great Kanto Earthquake", 1923),
    ("did Gandhi lead the Salt March", 1930),
    ("was an atomic bomb dropped on Hiroshima", 1945),
    ("did India gain independence from Britain", 1947),
    ("was the People's Republic of China proclaimed", 1949),
    ("did the Korean War begin", 1950),
    ("did Hillary and Tenzing climb Mount Everest", 1953),
    ("did Saigon fall to North Vietnam", 1975),
    ("did Britain hand Hong Kong over to China", 1997),
];
